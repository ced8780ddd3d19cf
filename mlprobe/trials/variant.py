"""A way to run the job, and what one run of it showed."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from mlprobe.analyzers.platforms.trial import Candidate


@dataclass(frozen=True)
class Variant:
    changes: tuple[Candidate, ...] = ()
    command: str | None = None  # the user's own variant, for a shell

    @property
    def name(self) -> str:
        if self.command:
            return "your variant"
        return " + ".join(change.remedy for change in self.changes) or "baseline"

    @property
    def starts_slowly(self) -> bool:
        return any(change.starts_slowly for change in self.changes)


BASELINE = Variant()


class Failure(StrEnum):
    CRASHED = auto()
    HUNG = auto()
    ENDED_EARLY = auto()
    NOT_APPLIED = auto()
    NOT_NEEDED = auto()  # the job has that setting already


@dataclass(frozen=True)
class Learning:
    """What a run shows of what the model learnt. Whatever was not seen is empty, or `None`."""

    losses: list[float] = field(default_factory=list)  # of each step, or as the job printed them
    samples: list[list[float]] = field(default_factory=list)  # each rank's, as fingerprints
    augments: bool | None = None  # whether a data set gives another sample each time it is asked
    # Over the last quarter of the steps: the share of the weights that moved, and how far.
    moved_share: float | None = None
    moved_by: float | None = None
    # What the model is fed in a step, on all ranks together.
    samples_per_step: float | None = None
    numbers_per_step: float | None = None


@dataclass(frozen=True)
class Run:
    wall_s: float
    step_s: float | None = None  # the mean over the timed steps. `None` if it failed
    warm_up_s: float | None = None  # from its start to the first timed step
    learning: Learning = Learning()
    failure: Failure | None = None
    reason: str = ""
    # For each change: the user's lines where it was applied, and those that would overrule it.
    places: dict[Candidate, list[str]] = field(default_factory=dict)
    overruled: dict[Candidate, list[str]] = field(default_factory=dict)
    parsed: set[Candidate] = field(default_factory=set)  # the changes to arguments of a parser's

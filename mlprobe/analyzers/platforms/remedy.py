"""A remedy is a value: what to change, when that applies, and what it does to learning."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from mlprobe.analyzers.platforms.names import matches
from mlprobe.analyzers.platforms.trial import Trial
from mlprobe.analyzers.vocabulary import Effect

# Each piece of a remedy's code follows a comment that says where it goes.
AT_TOP = "# At the top of the file:"
BEFORE_LOOP = "# Before the training loop:"
IN_SHELL = "# In the shell that starts the job:"
IN_PLACE = "# In place of {place}:"


def argument_of(call: str) -> str:
    return f"# Add to the arguments of {call}(...):"


@dataclass(frozen=True)
class Job:
    """What the recording shows of a job, as far as remedies depend on it."""

    # Every `module.function` that was seen, and the native libraries.
    functions: frozenset[str] = frozenset()
    # Of the code that gets the data: each module, with a function that it was seen to call.
    calls: frozenset[tuple[str, str]] = frozenset()
    # By owner and name, the values of all such owners.
    settings: Mapping[tuple[str, str], set[object]] = field(default_factory=dict)
    on_gpu: bool = False

    def values(self, owner: str, name: str) -> set[object]:
        """Empty if the setting was not read."""
        return self.settings.get((owner, name), set())

    def runs(self, globs: str) -> bool:
        return any(matches(globs, function) for function in self.functions)


class WhatIfRow(NamedTuple):
    """How a remedy's saving is listed among the what-ifs."""

    change: str
    factor: int | None
    label: str


@dataclass(frozen=True)
class Remedy:
    """One platform's form of a remedy. `does`, `code` and the what-if's label are templates.

    They may use `{place}`, the user's line; `{at}`, which is " at " and that place, or nothing;
    `{source}`, that line's text; `{model}`, the name by which the user's code calls its model; and
    whatever else the finding gives, such as `{count}`.
    """

    id: str
    does: str
    effect: Effect
    learning: str = ""  # one sentence on how learning differs. `changes` always has one
    # Runs when pasted. Empty where the change has to be written for the job.
    code: str = ""
    # Patterns for functions of which the job must run one, for this form to be its own.
    only_with: str = ""
    # The evidence that it needs, beyond its finding. It rules out what the job does already.
    needs: Callable[[Job], object] = bool
    costs_money: bool = False
    what_if: WhatIfRow | None = None
    # Set where `mlprobe try` can apply it.
    trial: Trial | None = None

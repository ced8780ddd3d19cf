"""What a rule gives back: some of the costs, what is wrong with them, and what to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.platforms.remedy import Remedy, WhatIfRow
from mlprobe.analyzers.summary import LastStack

# Any healthy job has a little of everything: some loading, some pickling, some waiting on a link.
NOTICEABLE = 0.1
# Healthy jobs lose about 10% to CPU queueing or the driver, so report these only above 20%.
LARGE = 0.2


@dataclass(frozen=True)
class Advice:
    """A remedy, written out for this job."""

    remedy: Remedy
    text: str
    change: str | None  # the code to paste
    saved: float | None  # the share of training that it should save
    place: str | None  # the user's line
    what_if: WhatIfRow | None
    values: Mapping[str, object]  # what its templates were filled with


@dataclass(frozen=True)
class Finding:
    costs: Costs  # the seconds that it claims
    message: str
    # The remedies that were asked for. One that the job cannot use is `None`.
    options: list[Advice | None]
    node: str | None = None
    place: str | None = None
    # It ends the job, and so comes before all that only cost time.
    fatal: bool = False
    # It could end a job, and so is shown even if it has cost no time.
    warns: bool = False
    stacks: list[LastStack] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)  # those at fault

"""The workers' time, by what it depended on in the end."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from mlprobe.analyzers.attribute.cells import Cell
from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.vocabulary import ON_CPU, Activity, Bottleneck, Resource


class Via(Enum):
    """Whom a worker waited for."""

    OWN = auto()  # nobody: the time is its own
    SLOWER = auto()  # a worker that did more
    PROVIDER = auto()  # a server or a driver
    TURN = auto()  # a worker whose turn it was
    CARRIER = auto()  # a daemon that moves the workers' data between nodes
    SUPPLIER = auto()  # of data
    ROUND_TRIPS = auto()
    UNRECORDED = auto()
    HANG = auto()


class Cause(NamedTuple):
    bottleneck: Bottleneck
    activity: Activity
    resource: Resource
    enclosing: Activity | None
    via: Via
    process: Process | None


def bottleneck_of(cell: Cell) -> Bottleneck:
    """Of time that is no wait for a peer."""
    if Activity.INPUT in (cell.activity, cell.enclosing):
        return Bottleneck.INPUT
    return Bottleneck.CPU if cell.resource in ON_CPU else Bottleneck(cell.resource)


@dataclass(frozen=True)
class Causes:
    seconds: Counter[Cause]
    # The same for each bin. To keep it small, it does not tell processes apart.
    series: dict[Cause, Series]

    @classmethod
    def of(cls, parts: Iterable[tuple[Cause, Series]]) -> "Causes":
        causes = cls(Counter(), {})
        for cause, seconds in parts:
            if (total := float(seconds.sum())) > 1e-9:
                causes.seconds.update({cause: total})
                anyones = cause._replace(process=None)
                causes.series[anyones] = causes.series.get(anyones, 0) + seconds
        return causes

    def during(self, bins: slice) -> "Causes":
        return Causes.of((cause, seconds[bins]) for cause, seconds in self.series.items())

    def where(self, wanted: Callable[[Cause], bool] = bool, **fields: object) -> Counter[Cause]:
        chosen = list(self.seconds.items())
        for field, value in fields.items():
            chosen = [pair for pair in chosen if getattr(pair[0], field) is value]
        return Counter({cause: seconds for cause, seconds in chosen if wanted(cause)})

    def share(self, wanted: Callable[[Cause], bool] = bool, **fields: object) -> float:
        return float(ratio(self.where(wanted, **fields).total(), self.seconds.total()))


def totals(causes: Counter[Cause], field: str) -> Counter:
    """By one of a cause's fields."""
    sums: Counter = Counter()
    for cause, seconds in causes.items():
        sums[getattr(cause, field)] += seconds
    return sums

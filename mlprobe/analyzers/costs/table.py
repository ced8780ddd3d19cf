"""The table of costs, and the ways to cut it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.attribute.cells import Cell
from mlprobe.analyzers.grid import Series
from mlprobe.analyzers.platforms.rules import Tag
from mlprobe.analyzers.reduce.model import ProcessLifetime
from mlprobe.analyzers.reduce.stacks import OPERATOR, Frame, Stack
from mlprobe.analyzers.vocabulary import Activity, Bottleneck, Resource, Section

_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True, slots=True, eq=False)
class Spent:
    """Time under one call path, activity and resource. The stack is empty where none was seen.

    Processes that run the same code share one of these, so that the table does not grow with the
    cluster.
    """

    stack: Stack
    activity: Activity
    resource: Resource
    enclosing: Activity | None
    seconds: Counter[ProcessLifetime]

    @property
    def cell(self) -> Cell:
        return Cell(self.activity, self.resource, self.enclosing)


@dataclass(frozen=True, slots=True, eq=False)
class Cost:
    """One row: where the workers were, and what they were waiting for there."""

    own: Spent
    # Where the wait ends, which is in another process. Time that is no wait ends where it is.
    end: Spent
    via: Via
    bottleneck: Bottleneck

    @property
    def line(self) -> Frame | None:
        """The user's innermost line at the end of the wait, or else the line that waits."""
        site = self.end.stack.site or self.own.stack.site
        return site[-1] if site else None

    @property
    def operator(self) -> str | None:
        """In a profiler trace, the outermost operator at the end of the wait."""
        return next((f.function for f in self.end.stack.frames if f.module == OPERATOR), None)

    def is_in(self, section: Section) -> bool:
        return section in (self.own.stack.section, self.end.stack.section)

    def has(self, tag: Tag) -> bool:
        return tag in self.own.stack.tags or tag in self.end.stack.tags


Wanted = Callable[[Cost], object]


@dataclass(frozen=True)
class Costs:
    """All of the workers' time during training, each second once, or a cut of it.

    A cut keeps every row and sets the seconds of the others to zero. So cuts can be taken from one
    another, and the share of any cut is of the whole table.
    """

    rows: list[Cost]
    seconds: Series  # of each row
    whole_s: float

    def __iter__(self) -> Iterator[tuple[Cost, float]]:
        """The rows that have time, each with its share."""
        numbers = np.flatnonzero(self.seconds)
        shares = self.seconds[numbers] / self.whole_s
        return zip(map(self.rows.__getitem__, numbers.tolist()), shares.tolist(), strict=True)

    def __bool__(self) -> bool:
        return bool(self.share > 0)

    def __sub__(self, other: "Costs") -> "Costs":
        return replace(self, seconds=(self.seconds - other.seconds).clip(0))

    def __add__(self, other: "Costs") -> "Costs":
        return replace(self, seconds=self.seconds + other.seconds)

    @cached_property
    def share(self) -> float:
        return float(self.seconds.sum()) / self.whole_s if self.whole_s else 0.0

    def where(self, wanted: Wanted) -> "Costs":
        chosen = [n for n in np.flatnonzero(self.seconds).tolist() if wanted(self.rows[n])]
        seconds = np.zeros_like(self.seconds)
        seconds[chosen] = self.seconds[chosen]
        return replace(self, seconds=seconds)

    def times(self, factor: float) -> "Costs":
        return replace(self, seconds=self.seconds * factor)

    def at_most(self, share: float, first: Wanted | None = None) -> "Costs":
        """This much of the cut, where a sensor knows how much time but not which.

        It comes from all rows in proportion, once those that are wanted `first` are used up.
        """
        if first:
            taken = self.where(first).at_most(share)
            return taken + (self - taken).at_most(share - taken.share)
        return self if self.share <= max(share, 0) else self.times(max(share, 0) / self.share)

    def by(self, key: Callable[[Cost], _Key | None]) -> Counter[_Key]:
        """The share under each key. Rows whose key is `None` are left out."""
        shares: dict[_Key, float] = {}
        for cost, share in self:
            if (name := key(cost)) is not None:
                shares[name] = shares.get(name, 0) + share
        return Counter(shares)

    def largest(self, key: Callable[[Cost], _Key | None]) -> _Key | None:
        return next((name for name, _ in self.by(key).most_common(1)), None)

    def by_process(self) -> Counter[ProcessLifetime]:
        """The share that ends in each process."""
        shares: Counter[ProcessLifetime] = Counter()
        for spent, share in self.by(lambda cost: cost.end).items():
            total_s = spent.seconds.total()
            shares.update({process: share * s / total_s for process, s in spent.seconds.items()})
        return shares

    @property
    def process(self) -> ProcessLifetime | None:
        """The one in which most of this time ends."""
        return next((process for process, _ in self.by_process().most_common(1)), None)

    @property
    def line(self) -> Frame | None:
        """The user's line that has most of this time."""
        # A worker that is waited for may itself be waiting for data. The line is then its loader's.
        at_work = self.where(
            lambda c: c.via is not Via.SLOWER or c.end.resource is not Resource.PEER
        )
        return (at_work or self).largest(lambda cost: cost.line)

    @property
    def operator(self) -> str | None:
        """The operator that has most of this time, if one has."""
        shares = self.by(lambda cost: cost.operator)
        return next((name for name, share in shares.items() if 2 * share > self.share), None)

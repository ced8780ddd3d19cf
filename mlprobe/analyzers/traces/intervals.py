"""Sets of moments, with the arithmetic of sets."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Times = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Intervals:
    """In order, and apart from each other. Build one with `covering`."""

    starts: Times
    ends: Times

    @property
    def length(self) -> float:
        return float((self.ends - self.starts).sum())

    def __or__(self, other: "Intervals") -> "Intervals":
        return covering(np.r_[self.starts, other.starts], np.r_[self.ends, other.ends])

    def __invert__(self) -> "Intervals":
        starts, ends = np.r_[-np.inf, self.ends], np.r_[self.starts, np.inf]
        return Intervals(starts[starts < ends], ends[starts < ends])

    def __and__(self, other: "Intervals") -> "Intervals":
        return ~(~self | ~other)

    def __sub__(self, other: "Intervals") -> "Intervals":
        return ~(~self | other)

    def shifted(self, by: float) -> "Intervals":
        return covering(self.starts + by, self.ends + by)

    def longer_than(self, least: float) -> "Intervals":
        long = self.ends - self.starts > least
        return Intervals(self.starts[long], self.ends[long])

    def before(self, moments: Times) -> Times:
        """How much of the set lies before each moment."""
        if not len(self.starts):
            return np.zeros(len(moments))
        last = (np.searchsorted(self.starts, moments) - 1).clip(0)
        lengths = self.ends - self.starts
        earlier = np.r_[0, lengths.cumsum()][last]
        return earlier + (moments - self.starts[last]).clip(0, lengths[last])

    def within(self, starts: Times, ends: Times) -> Times:
        return self.before(ends) - self.before(starts)

    def moments(self, count: int) -> Times:
        """One from each of so many equal parts of the set, in order."""
        totals = (self.ends - self.starts).cumsum()
        if not len(totals):
            return totals
        # At even distances, they could meet the same point of every step.
        offsets = np.random.default_rng(0).uniform(0.01, 0.99, count)
        wanted = (np.arange(count) + offsets) / count * totals[-1]
        index = np.searchsorted(totals, wanted)
        return self.ends[index] - (totals[index] - wanted)


def covering(starts: ArrayLike, ends: ArrayLike) -> Intervals:
    """The union of intervals that may overlap, in any order."""
    first, last = np.asarray(starts, float), np.asarray(ends, float)
    some = first < last
    # Sorting each side alone changes no moment's depth.
    first, last = np.sort(first[some], kind="stable"), np.sort(last[some], kind="stable")
    apart = first[1:] > last[:-1]
    return Intervals(first[np.r_[True, apart][: len(first)]], last[np.r_[apart, True][: len(last)]])


NEVER = covering([], [])

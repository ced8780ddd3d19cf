"""The common clock: equal bins of time, shared by every node of a run."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Series = NDArray[np.floating[Any]]  # one figure for each bin

# A counter falls a little short of 100% even for a GPU, a wire or a core that is never free.
FULL = 0.85
# A bin should hold several ticks, and a week-long run should not need millions of bins.
_SHORTEST_BIN_S = 0.25
_MOST_BINS = 2400
# A large cluster gets wider bins, so that its series fit in memory.
_BINS_OF_ALL_NODES, _FEWEST_BINS = 64_000, 64


@dataclass(frozen=True)
class Grid:
    origin: float  # Unix time
    wall_s: float
    nodes: int = 1

    @cached_property
    def step_s(self) -> float:
        most = min(max(_BINS_OF_ALL_NODES // self.nodes, _FEWEST_BINS), _MOST_BINS)
        return max(_SHORTEST_BIN_S, self.wall_s / most)

    @cached_property
    def bins(self) -> int:
        return max(math.ceil(self.wall_s / self.step_s), 1)

    def zeros(self) -> Series:
        return np.zeros(self.bins)

    def time_s(self, edge: int) -> float:
        return min(edge * self.step_s, self.wall_s)

    def bin_of(self, time_s: ArrayLike) -> NDArray[np.int64]:
        return np.clip(np.asarray(time_s) / self.step_s, 0, self.bins - 1).astype(np.int64)

    def count(self, time_s: ArrayLike, amounts: ArrayLike) -> Series:
        """Add each amount to the bin of its instant."""
        weights = np.asarray(amounts, dtype=float)
        return np.bincount(self.bin_of(time_s), weights, self.bins).astype(float)

    def spread(
        self, start_s: ArrayLike, end_s: ArrayLike, amounts: ArrayLike | None = None
    ) -> Series:
        """Share each amount, by default the interval's length, evenly over its interval."""
        start, end = np.atleast_1d(start_s).astype(float), np.atleast_1d(end_s).astype(float)
        amount = end - start if amounts is None else np.atleast_1d(amounts).astype(float)
        first, last = self.bin_of(start), self.bin_of(end)
        within = first >= last
        series = np.bincount(last, amount * within, self.bins).astype(float)
        across = np.flatnonzero(~within)
        start, end, first, last = start[across], end[across], first[across], last[across]
        rate = amount[across] / (end - start)
        series += np.bincount(first, rate * ((first + 1) * self.step_s - start), self.bins)
        series += np.bincount(last, rate * (end - last * self.step_s), self.bins)
        # The bins between the first and the last each get a whole step's worth.
        changes = np.bincount(first + 1, rate, self.bins) - np.bincount(last, rate, self.bins)
        return series + np.maximum(np.cumsum(changes), 0) * self.step_s


def ratio(part: ArrayLike, whole: ArrayLike) -> Series:
    """`part / whole`, and 0 where the whole is nothing."""
    part, whole = np.asarray(part, float), np.asarray(whole, float)
    return np.divide(
        part, whole, out=np.zeros(np.broadcast(part, whole).shape), where=whole > 1e-12
    )

"""What-ifs for Spark: the tasks are shortened or stretched, and dealt to the slots again."""

import heapq

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.reduce.tasks import STAGE

# With this many tasks for each slot, a stage's ragged end no longer matters.
_MANY_WAVES = 50


class Replay:
    """Tasks run in bursts. Between two bursts, all slots wait for the driver."""

    def __init__(self, tasks: pd.DataFrame, slots: int, grid: Grid, start_s: float) -> None:
        """From `start_s` to the first task, the driver works too."""
        self._tasks = tasks = tasks.sort_values("start_s")
        self._slots = max(slots, 1)
        self._grid = grid
        self._start_s, self._end_s = tasks.start_s.to_numpy(), tasks.end_s.to_numpy()
        reached_s = np.maximum.accumulate(self._end_s)
        self._firsts = np.flatnonzero(np.append(True, self._start_s[1:] > reached_s[:-1]))
        self._opens_s = self._start_s[self._firsts]
        self._closes_s = np.append(reached_s[self._firsts[1:] - 1], reached_s[-1])
        self._gaps_from_s = np.r_[min(start_s, self._opens_s[0]), self._closes_s[:-1]]
        self._as_run_s = self._deal(self._end_s - self._start_s)

    def stretched(self, in_tasks: Series, in_gaps: Series) -> float:
        """The new length over the old, given how much longer each bin's tasks and gaps become."""
        lengths_s = self._integral(in_tasks, self._start_s, self._end_s)
        gaps_s = self._integral(in_gaps, self._gaps_from_s, self._opens_s)
        return self._length(lengths_s, gaps_s.sum())

    def without_skew(self) -> float:
        """The same, with each stage's work shared evenly among its tasks."""
        tasks = self._tasks
        even_s = (
            (tasks.end_s - tasks.start_s).groupby([tasks[key] for key in STAGE]).transform("mean")
        )
        return min(self._length(even_s.to_numpy(), (self._opens_s - self._gaps_from_s).sum()), 1)

    def _length(self, lengths_s: NDArray[np.float64], gaps_s: float) -> float:
        # Each burst is compared with its own replay, so that what the dealing gets wrong cancels.
        bursts_s = (self._closes_s - self._opens_s) * ratio(self._deal(lengths_s), self._as_run_s)
        return float(ratio(bursts_s.sum() + gaps_s, self._closes_s[-1] - self._gaps_from_s[0]))

    def _integral(
        self, factors: Series, start_s: NDArray[np.float64], end_s: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        edges_s = np.arange(self._grid.bins + 1) * self._grid.step_s
        totals = np.append(0, np.cumsum(factors)) * self._grid.step_s
        return np.interp(end_s, edges_s, totals) - np.interp(start_s, edges_s, totals)

    def _deal(self, lengths_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """How long each burst takes when every task goes to the slot that is free first."""
        spans_s = []
        for burst in np.split(lengths_s, self._firsts[1:]):
            if len(burst) > _MANY_WAVES * self._slots:
                spans_s.append(max(burst.sum() / self._slots, burst.max()))
                continue
            free_s = [0.0] * min(self._slots, len(burst))
            for length_s in burst.tolist():
                heapq.heapreplace(free_s, free_s[0] + length_s)
            spans_s.append(max(free_s))
        return np.array(spans_s)

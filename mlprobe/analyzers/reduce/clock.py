"""Puts one recording's times on the run's grid."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from mlprobe.analyzers.grid import Grid, Series
from mlprobe.recording.reader import Recording


class Clock:
    def __init__(self, recording: Recording, grid: Grid) -> None:
        self.grid = grid
        self._offset_s = recording.header.started_at - grid.origin
        self._ticks_us = recording["ticks"].t_us.to_numpy()
        self.ticks_s = self.seconds(self._ticks_us)
        # A tick stands for the time since the one before it.
        self.tick_spans_s = np.diff(self.ticks_s, prepend=self.ticks_s[:1])
        self._edges_s = np.r_[-np.inf, np.arange(1, grid.bins) * grid.step_s, np.inf]

    def seconds(self, t_us: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(t_us) / 1e6 + self._offset_s

    def tick_of(self, t_us: ArrayLike) -> NDArray[np.intp]:
        return np.searchsorted(self._ticks_us, np.asarray(t_us)).clip(0, len(self._ticks_us) - 1)

    def time_where(self, at_tick: NDArray[np.bool_]) -> Series:
        """Seconds in each bin for which the ticks found something to be true."""
        if not at_tick.any():
            return self.grid.zeros()
        return np.diff(
            np.interp(self._edges_s, self.ticks_s, np.cumsum(self.tick_spans_s * at_tick))
        )

    def spent(self, samples: pd.DataFrame, column: str) -> Series:
        """Seconds in each bin, from a column of thread_samples."""
        spent_us = samples[column].to_numpy()
        if not len(rows := np.flatnonzero(spent_us)):
            return self.grid.zeros()
        ends_s = self.seconds(samples.t_us.to_numpy()[rows])
        starts_s = ends_s - samples.span_us.to_numpy()[rows] / 1e6
        return self.grid.spread(starts_s, ends_s, spent_us[rows] / 1e6)

    def increments(self, t_us: ArrayLike, totals: ArrayLike) -> Series:
        """How much a running total grew in each bin."""
        times_s = self.seconds(t_us)
        return self.grid.spread(times_s[:-1], times_s[1:], np.diff(np.asarray(totals)).clip(0))

    def covering(self, spans: pd.DataFrame) -> NDArray[np.int64]:
        """For each tick, the row whose `span_us` from `t_us` holds it, or -1."""
        starts_us = spans.t_us.to_numpy()
        order = np.append(np.argsort(starts_us), -1)
        rows = order[np.searchsorted(starts_us[order[:-1]], self._ticks_us) - 1]
        ends_us = np.append(starts_us + spans.span_us.to_numpy(), -1)
        return np.where(ends_us[rows] >= self._ticks_us, rows, -1)

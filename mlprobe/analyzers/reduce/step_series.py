"""One process's steps."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlprobe.analyzers.reduce.loops import quantile
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.vocabulary import Unit


@dataclass(frozen=True)
class StepSeries:
    """`since` and `until` are parts of the steps' count."""

    unit: Unit
    stretches: pd.DataFrame  # see `stretches.py`
    # Of training, which takes in what lies between its epochs, and any step that was cut.
    start_s: float
    end_s: float
    confirmed: bool  # to be training, by a framework's own code or counter
    line: Frame | None = None  # the loop's
    done: int | None = None
    total: int | None = None
    samples_per_step: float | None = None
    backward_passes: int | None = None  # in all
    passes_per_step: float | None = None  # backward passes, where they add up to one gradient
    samples_per_pass: float | None = None  # where each backward pass is one batch's
    by_loop: bool = False  # whether a loop's position timed them, which moves once a batch has come
    paused_s: float = 0.0  # while its rank was being restarted

    @property
    def count(self) -> int:
        return int(self.stretches["count"].sum())

    @property
    def timed_singly(self) -> bool:
        """Whether most of its steps were, as opposed to in groups."""
        return bool(2 * (self.stretches["count"] == 1).sum() > self.count)

    @property
    def per_s(self) -> float:
        return self.count / max(np.ptp(self.span_s()) - self.paused_s, 1e-9)

    def span_s(self, since: float = 0, until: float = 1) -> tuple[float, float]:
        rows = self.stretches
        edges = np.r_[rows["first"], self.count], np.r_[rows.start_s, rows.end_s.iloc[-1]]
        start_s, end_s = np.interp([since * self.count, until * self.count], *edges)
        return float(start_s), float(end_s)

    def step_s(self, part: float, since: float = 0, until: float = 1) -> float:
        """A quantile. Steps that were timed together each have their mean."""
        times_s, counts = self._within(since, until)
        return max(quantile(times_s[counts > 0], counts[counts > 0], part), 1e-9)

    def mean_s(self, since: float, until: float) -> float:
        times_s, counts = self._within(since, until)
        return float(np.average(times_s, weights=counts))

    def _within(self, since: float, until: float) -> tuple[np.ndarray, np.ndarray]:
        rows = self.stretches
        edges = np.r_[rows["first"], self.count].clip(since * self.count, until * self.count)
        return (rows.busy_s / rows["count"]).to_numpy(), np.diff(edges)

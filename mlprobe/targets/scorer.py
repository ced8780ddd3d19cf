"""Time the training, score its outcome, and tell the launcher. One process of a job does this."""

import json
import math
import os
import time
from datetime import UTC, datetime
from typing import Any

import numpy as np

from mlprobe.targets import model
from mlprobe.targets.assignment import EVENTS_VARIABLE
from mlprobe.targets.data import Rows
from mlprobe.targets.learning import Curve
from mlprobe.targets.work import Work

PROGRESS_PERIOD_S = 0.25


def tell_launcher(**event: Any) -> None:
    os.write(int(os.environ[EVENTS_VARIABLE]), json.dumps(event).encode() + b"\n")


class Scorer:
    """Make it when every worker is ready: its clock starts at once."""

    def __init__(self, work: Work, held_out: Rows) -> None:
        self._work = work
        self._held_out = held_out
        self._curve = Curve(work, held_out)
        self._started_at = datetime.now(UTC)
        self._started = self._told = time.perf_counter()
        tell_launcher(step=0)

    def progress(self, steps_done: int, flat: np.ndarray | None = None) -> None:
        """A trainer whose steps are not synchronous must give its model too."""
        now = time.perf_counter()
        self._curve.note(steps_done, now - self._started, flat)
        if now - self._told >= PROGRESS_PERIOD_S:
            self._told = now
            tell_launcher(step=steps_done)

    def elapsed_s(self) -> float:
        return time.perf_counter() - self._started

    def finish(self, flat: np.ndarray) -> None:
        train_s = self.elapsed_s()
        loss, accuracy = model.evaluate(self._work, flat, self._held_out)
        reached_s = self._curve.time_to_target_s()
        if reached_s is None and accuracy >= (self._work.target_accuracy or math.inf):
            reached_s = train_s
        self.report(train_s, self._work.steps, self._work.samples, loss, accuracy, reached_s)

    def report(
        self,
        train_s: float,
        steps: int,
        samples: int,
        loss: float,
        accuracy: float,
        reached_s: float | None = None,
    ) -> None:
        work = self._work
        if not math.isfinite(loss):
            tell_launcher(failed=f"training diverged: the loss is {loss}. Lower --lr.")
            return
        tell_launcher(
            result={
                "platform": work.platform,
                "task": work.task,
                "mode": work.mode,
                "workers": work.workers,
                "parameters": work.parameters,
                "steps": steps,
                "samples": samples,
                "started_at": self._started_at.isoformat().replace("+00:00", "Z"),
                "train_s": round(train_s, 4),
                "samples_per_s": round(samples / train_s, 1),
                "loss": round(loss, 7),
                "accuracy": round(accuracy, 5),
                "to_accuracy_s": None if reached_s is None else round(reached_s, 4),
            }
        )

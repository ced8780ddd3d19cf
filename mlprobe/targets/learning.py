"""When a run first reached its target accuracy. It is worked out after the clock has stopped."""

from collections.abc import Iterable, Iterator

import numpy as np

from mlprobe.targets import data, model
from mlprobe.targets.data import Rows
from mlprobe.targets.work import Work

# Each checked step is at least this many times the last, so a long run has about a hundred.
SPACING = 1.1


class Curve:
    """The times of some steps, and the model at each if the trainer has it to hand.

    Fetching a model from servers or from an RDD would slow the run that is being timed. There is no
    need: every synchronous trainer takes the same steps, so NumPy can retrace them.
    """

    def __init__(self, work: Work, held_out: Rows) -> None:
        self._work = work
        self._held_out = held_out
        self._times_s: dict[int, float] = {}
        self._models: list[np.ndarray] = []
        self._due = 1.0

    def note(self, steps_done: int, elapsed_s: float, flat: np.ndarray | None) -> None:
        if self._work.target_accuracy is not None and steps_done >= self._due:
            self._due = steps_done * SPACING
            self._times_s[steps_done] = elapsed_s
            if flat is not None:
                self._models.append(flat.copy())

    def time_to_target_s(self) -> float | None:
        """`None` if no checked step reached it."""
        if (target := self._work.target_accuracy) is None:
            return None
        models: Iterable[np.ndarray] = self._models or self._retraced()
        for elapsed_s, flat in zip(self._times_s.values(), models, strict=True):
            if model.evaluate(self._work, flat, self._held_out)[1] >= target:
                return elapsed_s
        return None

    def _retraced(self) -> Iterator[np.ndarray]:
        work, flat = self._work, model.initial(self._work)
        rows = data.load_all(work)[0]
        shares = [rows.share(worker, work.workers) for worker in range(work.workers)]
        for step in range(max(self._times_s, default=0)):
            total = sum(model.gradient(work, flat, each.batch(step, work.batch)) for each in shares)
            flat -= work.lr / work.workers * total
            if step + 1 in self._times_s:
                yield flat

"""The rows that each worker trains on, and the held-out rows. The seed decides all of them."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlprobe.targets import idx
from mlprobe.targets.work import SYNTHETIC_HELD_OUT_ROWS, Work

# A synthetic row is a blend of one random pattern per class, plus noise in every column. Each
# pattern's amount is a standard normal, and the row's own class leads by this much. That puts the
# best possible accuracy near 95% in both tasks.
LEAD = {"logreg": 2.4, "mlp": 3.5}
# As in real images, a few directions hold far more variance than the rest. With these values a few
# dozen steps, which is all that Spark manages in a minute, are enough to learn.
PATTERN_LENGTH = 2.0
COLUMN_NOISE = 0.25


@dataclass(frozen=True)
class Rows:
    x: np.ndarray
    y: np.ndarray

    def batch(self, step: int, size: int) -> "Rows":
        """The step's run of consecutive rows, which wraps around at the end."""
        start = step * size % len(self.y)
        if start + size <= len(self.y):
            return Rows(self.x[start : start + size], self.y[start : start + size])
        wrapped = np.arange(start, start + size) % len(self.y)
        return Rows(self.x[wrapped], self.y[wrapped])

    def share(self, worker: int, workers: int) -> "Rows":
        return Rows(self.x[worker::workers].copy(), self.y[worker::workers].copy())


def load(work: Work, worker: int) -> tuple[Rows, Rows]:
    """One worker's share of the training rows, and all the held-out rows."""
    training, held_out = load_all(work)
    return training.share(worker, work.workers), held_out


def load_all(work: Work) -> tuple[Rows, Rows]:
    """The training rows, and the held-out rows."""
    return _from_files(work) if work.files else _synthetic(work)


def _synthetic(work: Work) -> tuple[Rows, Rows]:
    random = np.random.default_rng([work.seed, 0])
    patterns = random.standard_normal((work.classes, work.features), dtype=np.float32)
    patterns *= PATTERN_LENGTH / np.linalg.norm(patterns, axis=1, keepdims=True)

    def draw(rows: int) -> Rows:
        y = random.integers(work.classes, size=rows)
        amounts = random.standard_normal((rows, work.classes), dtype=np.float32)
        amounts[np.arange(rows), y] += LEAD[work.task]
        x = random.standard_normal((rows, work.features), dtype=np.float32)
        x *= COLUMN_NOISE
        x += amounts @ patterns
        return Rows(x, y)

    held_out = draw(SYNTHETIC_HELD_OUT_ROWS)
    return draw(work.rows), held_out


def _from_files(work: Work) -> tuple[Rows, Rows]:
    arrays = [np.frombuffer(idx.read(Path(file)).values, np.uint8) for file in work.files]
    pixels = np.concatenate(arrays[0::2]).reshape(-1, work.features)
    names, y = np.unique(np.concatenate(arrays[1::2]), return_inverse=True)
    if work.task == "logreg":
        y = (y >= len(names) // 2).astype(np.int64)

    given = len(arrays[1])
    order = np.random.default_rng([work.seed, 0]).permutation(given)
    if given < len(y):
        held_out = np.arange(given, len(y))
    else:
        held_out = order[-math.ceil(given / idx.HOLD_OUT_ONE_IN) :]
    training = order[: work.rows]
    mean = pixels[training].mean(axis=0).astype(np.float32)

    def centred(chosen: np.ndarray) -> Rows:
        x = pixels[chosen] - mean
        x /= 255
        return Rows(x, y[chosen])

    return centred(training), centred(held_out)

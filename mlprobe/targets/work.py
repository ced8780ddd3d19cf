"""The work that every platform is given."""

from dataclasses import dataclass
from itertools import pairwise

SYNTHETIC_CLASSES = 10
SYNTHETIC_HELD_OUT_ROWS = 2000


@dataclass(frozen=True)
class Work:
    """Plain SGD for `steps` steps, each on `batch` rows from every worker's share of the data."""

    platform: str
    task: str
    mode: str
    workers: int
    steps: int
    batch: int
    hidden_layers: int
    hidden_width: int
    rows: int
    features: int
    classes: int
    lr: float
    seed: int
    staleness: int
    # Training images and labels, then held-out ones if there are any. Empty for synthetic data.
    files: list[str]
    target_accuracy: float | None = None
    straggler: str | None = None  # "fixed" or "random"

    @property
    def widths(self) -> list[int]:
        """The width of every layer, the input first."""
        outputs = 1 if self.task == "logreg" else self.classes
        return [self.features, *[self.hidden_width] * self.hidden_layers, outputs]

    @property
    def parameters(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))

    @property
    def samples(self) -> int:
        return self.steps * self.batch * self.workers

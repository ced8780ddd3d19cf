"""What a study can vary, and the `mlprobe train` command for each combination."""

import math
from dataclasses import dataclass
from typing import NamedTuple

TARGET_ACCURACY = 0.9
BATCH = 500
STALENESS = 3  # the middle one of the published comparison
# Every task reaches the target accuracy within this many.
_FEWEST_STEPS = 14
_LAB_RATES = {"gbit": 10**9, "mbit": 10**6, "kbit": 10**3, "bit": 1}


class Trainer(NamedTuple):
    """The times are rough, and only decide how many steps are run."""

    title: str
    arguments: str
    step_s: float  # on `mlp2` with a fast link
    fixed_s: float = 0.0  # the part of that which a smaller task does not shorten
    train_s: float = 3.0  # long enough for a verdict
    follows_accuracy: bool = True


class Task(NamedTuple):
    title: str
    arguments: str
    rows_per_worker: int
    parameters: int  # like `work`, it only decides how many steps are run
    work: float = 1.0  # a step's length beside one of `mlp2`
    only_for: str = ""


# Spark starts so late that the agents have lowered their rates, so it has to train for longer.
_SPARK_S = 8.0
PLATFORMS = {
    "spark": Trainer("Spark", "spark", 0.28, 0.25, _SPARK_S),
    "spark-rdd": Trainer("Spark, RDD", "spark --mode rdd", 0.7, 0.65, _SPARK_S),
    "spark-mllib": Trainer("Spark MLlib", "spark --mode mllib", 2, 0.3, _SPARK_S, False),
    "pmls": Trainer("PMLS", "pmls", 0.024),
    "pmls-stale": Trainer(f"PMLS, staleness {STALENESS}", f"pmls --staleness {STALENESS}", 0.024),
    "tensorflow": Trainer("TensorFlow", "tensorflow", 0.06, 0.03),
    "mxnet": Trainer("MXNet", "mxnet", 0.035, 0.006),
    "torch": Trainer("PyTorch", "torch", 0.026, 0.002),
}
# At this width the second layer adds half again to the work, which is what it cost TensorFlow and
# MXNet in the published comparison.
_MLP = "--task mlp --hidden-width 400 --hidden-layers"
_MLP2 = Task("Two hidden layers", f"{_MLP} 2", 1000, 478_410)


def _straggling(title: str, who: str) -> Task:
    arguments = f"{_MLP2.arguments} --straggler {who}"
    return _MLP2._replace(title=title, arguments=arguments, work=2, only_for="pmls")


TASKS = {
    "logreg": Task("Logistic regression", "--task logreg --features 10000", 1000, 10_001, 0.2),
    "mlp1": Task("One hidden layer", f"{_MLP} 1", 1000, 318_010, 0.6),
    "mlp2": _MLP2,
    "fixed-straggler": _straggling("One worker always slow", "fixed"),
    "random-straggler": _straggling("A random worker slow in each step", "random"),
}


@dataclass(frozen=True)
class Cell:
    platform: str
    task: str
    bits_per_s: int | None  # `None` is a link that is not shaped
    workers: int

    @property
    def is_possible(self) -> bool:
        return self.platform.startswith(TASKS[self.task].only_for)

    @property
    def step_s(self) -> float:
        trainer, task = PLATFORMS[self.platform], TASKS[self.task]
        wire_s = 32 * task.parameters / (self.bits_per_s or math.inf)
        return trainer.fixed_s + (trainer.step_s - trainer.fixed_s) * task.work + wire_s

    @property
    def steps(self) -> int:
        return max(round(PLATFORMS[self.platform].train_s / self.step_s), _FEWEST_STEPS)

    def arguments(self) -> list[str]:
        """What follows `mlprobe train`."""
        trainer, task = PLATFORMS[self.platform], TASKS[self.task]
        size = f"--workers {self.workers} --rows {task.rows_per_worker * self.workers}"
        target = f"--target-accuracy {TARGET_ACCURACY}" if trainer.follows_accuracy else ""
        return (
            f"{trainer.arguments} {task.arguments} {size} --batch {BATCH} --steps {self.steps}"
            f" {target}"
        ).split()

    def name_of(self, repeat: int) -> str:
        """One run's name, which is also that of its files."""
        return f"{self.platform}_{self.task}_{link_flag(self.bits_per_s)}_{self.workers}w_{repeat}"


def link_flag(bits_per_s: int | None) -> str:
    """The speed as `--bandwidth` takes it."""
    if bits_per_s is None:
        return "unlimited"
    return next(f"{bits_per_s // n}{unit}" for unit, n in _LAB_RATES.items() if not bits_per_s % n)

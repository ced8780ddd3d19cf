"""The jobs, and the settings that each is run under.

Every run is recorded, and any two runs of a job that differ in one setting make a case. The
held-out jobs were chosen before the model was written, and it is never tuned on them.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

JOBS = Path(__file__).parents[2] / "tests" / "jobs"


class Setting(NamedTuple):
    mbit: int | None = None
    cpus: float | None = None
    delay_ms: float = 0
    fixed: bool = False

    @property
    def name(self):
        link = f"{self.mbit}mbit" if self.mbit else "unlimited"
        extras = [f"{self.cpus}cpu" * bool(self.cpus), f"{self.delay_ms}ms" * bool(self.delay_ms)]
        return "-".join(filter(None, [link, *extras, "fixed" * self.fixed]))


@dataclass
class Workload:
    name: str
    nodes: int
    command: list
    settings: list
    synchronous: bool = False  # synchronous and data-parallel
    held_out: bool = False
    fix: str = ""  # the what-if that running it as `fixed` makes real

    @property
    def quick(self):
        """The others take longer to start than to train, and are run only once."""
        return not self.name.startswith(("torch", "tensorflow", "spark"))


def train(platform, options):
    return [sys.executable, "-m", "mlprobe", "train", platform, *options.split()]


def script(name, *arguments):
    return [sys.executable, JOBS / name, *arguments]


def links(*speeds, cpus=None):
    return [Setting(speed, cpus) for speed in speeds]


def grid(speeds, cpus):
    """Every speed on slow CPUs, and the two slowest on CPUs twice as fast."""
    return links(*speeds, cpus=cpus) + links(*speeds[:2], cpus=2 * cpus)


def with_and_without(fault, nodes, fix, **options):
    settings = [Setting(1000), Setting(1000, fixed=True)]
    return Workload(
        fault, nodes, script("faults.py", fault, "{state}", 80), settings, fix=fix, **options
    )


MLP = "--task mlp --rows 4000"
WORKLOADS = [
    Workload(
        "pmls",
        2,
        train("pmls", f"{MLP} --batch 2000 --steps 60"),
        grid([40, 80, 160, None], 0.4),
        True,
    ),
    Workload(
        "pmls-stale",
        3,
        train("pmls", f"{MLP} --batch 1000 --staleness 3 --steps 80"),
        grid([50, 100, 200], 0.25),
        held_out=True,
    ),
    Workload(
        "pmls-logreg",
        4,
        train("pmls", "--features 20000 --rows 400 --batch 100 --steps 150"),
        links(20, 40, 80),
        True,
    ),
    Workload(
        "torch",
        2,
        train("torch", f"{MLP} --hidden-layers 2 --hidden-width 512 --batch 1000 --steps 20"),
        grid([80, 160, 320], 0.4),
        True,
    ),
    Workload("torch-3", 3, train("torch", f"{MLP} --steps 60"), links(40, 80, 160), True, True),
    Workload("mxnet", 2, train("mxnet", f"{MLP} --steps 70"), links(30, 60, 120), True),
    Workload("tensorflow", 2, train("tensorflow", f"{MLP} --steps 50"), links(25, 50), True, True),
    Workload("spark", 2, train("spark", f"{MLP} --hidden-width 512 --steps 8"), links(15, 30)),
    Workload("xgboost", 2, script("boosting.py", "xgboost", 60), grid([60, 120, 240], 0.3), True),
    Workload(
        "lightgbm", 3, script("boosting.py", "lightgbm", 60), grid([40, 80, 160], 0.2), True, True
    ),
    Workload(
        "small-messages",
        2,
        script("faults.py", "round_trips", "broken", 25),
        [
            Setting(1000, 0.4, 4),
            Setting(1000, 0.4, 2),
            Setting(2000, 0.4, 4),
            Setting(1000, 0.8, 4),
        ],
    ),
    with_and_without("serialization_hotspot", 2, "serialization"),
    with_and_without("straggler", 2, "straggler", held_out=True),
    with_and_without("slow_input", 2, "input"),
]

"""The platforms that `mlprobe train` knows. Each has a folder here, with a `plan` module."""

from dataclasses import dataclass

STEPS = 1000


@dataclass(frozen=True)
class Platform:
    modes: dict[str, int]  # each with its default number of steps; the first is the default mode
    binds_every_interface: bool = False


PLATFORMS = {
    # A step is a whole Spark job, and in MLlib a pass over all rows. These fit in a minute.
    "spark": Platform({"driver": 30, "rdd": 30, "mllib": 10}),
    "pmls": Platform({"ssp": STEPS}),
    "tensorflow": Platform({"sync": STEPS, "async": STEPS}, binds_every_interface=True),
    "mxnet": Platform({"sync": STEPS, "async": STEPS}),
    "torch": Platform({"ddp": STEPS}),
}

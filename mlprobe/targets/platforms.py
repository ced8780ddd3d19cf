"""The platforms that `mlprobe train` knows. Each has a folder here, with a `plan` module."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Platform:
    modes: tuple[str, ...]  # the first is the default
    default_steps: int = 1000
    binds_every_interface: bool = False


PLATFORMS = {
    # A step is a Spark job, which takes a hundred times as long as a step elsewhere.
    "spark": Platform(("driver", "rdd", "mllib"), default_steps=30),
    "pmls": Platform(("ssp",)),
    "tensorflow": Platform(("sync", "async"), binds_every_interface=True),
    "mxnet": Platform(("sync", "async")),
    "torch": Platform(("ddp",)),
}

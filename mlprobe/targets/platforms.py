"""The platforms that `mlprobe train` knows. Each has a folder here, with a `plan` module."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Platform:
    modes: tuple[str, ...]  # the first is the default
    default_steps: int = 1000
    binds_every_interface: bool = False


PLATFORMS = {
    "pmls": Platform(("ssp",)),
}

"""What a study's figures were measured on."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import psutil

from mlprobe.targets.mxnet.environment import REQUIREMENTS
from mlprobe.units import plural

_PACKAGES = {"pyspark": "Spark", "tensorflow": "TensorFlow", "torch": "PyTorch", "numpy": "NumPy"}


class Machine(NamedTuple):
    hardware: str
    software: list[str]  # each a name and a version

    @classmethod
    def here(cls) -> "Machine":
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        cores = plural(len(psutil.Process().cpu_affinity()), "core")
        software = [f"Python {platform.python_version()}"]
        for package, title in _PACKAGES.items():
            with suppress(metadata.PackageNotFoundError):
                software.append(f"{title} {metadata.version(package)}")
        pins = re.findall(r"^mxnet==([\w.]+)", REQUIREMENTS.read_text(), re.MULTILINE)
        return cls(
            f"{cores} of {model[1] if model else platform.machine()}"
            f" with {psutil.virtual_memory().total / 2**30:.0f} GiB of memory",
            [*software, *(f"MXNet {version}" for version in pins)],
        )

    def differs_from(self, other: "Machine") -> bool:
        """A platform that was installed in between, to mend its failed runs, is no difference."""
        ours, theirs = (
            dict(each.partition(" ")[::2] for each in m.software) for m in (self, other)
        )
        changed = any(ours[name] != theirs[name] for name in ours.keys() & theirs.keys())
        return changed or self.hardware != other.hardware

    def __str__(self) -> str:
        return ", ".join([self.hardware, *self.software])

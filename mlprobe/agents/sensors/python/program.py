"""What a Python process was started to run, and where it sees its files."""

import contextlib
import os
import re
from typing import NamedTuple

from mlprobe.agents.sensors.python.source import module_name
from mlprobe.agents.sensors.system.tree import Process

# The interpreter's options, which may be run together. These take a value.
_VALUED_OPTION = re.compile(r"-[a-zA-Z]*?([cmWX])(.*)", re.DOTALL)
# The script that an installer writes for an entry point imports one function, and exits with it.
_ENTRY_POINT = re.compile(
    r"^\s*from (\w+)[\w.]* import (\w+)$.*^\s*sys\.exit\(\2\b", re.MULTILINE | re.DOTALL
)
_LARGEST_ENTRY_POINT_BYTES = 2048


class Program(NamedTuple):
    package: str  # the installed top-level package that it runs, if it runs one
    folder: str  # its working folder
    mounts: str  # what tells its view of the files from ours, and "" if it has ours
    script: str = ""

    @classmethod
    def of(cls, process: Process, parent: "Program | None") -> "Program":
        base, folder, mounts = f"/proc/{process.pid}", "/", ""
        with contextlib.suppress(OSError):
            if (view := _view(base)) != _view("/proc/self"):
                mounts = view
            root = os.readlink(f"{base}/root").rstrip("/")
            folder = os.readlink(f"{base}/cwd").removeprefix(root) or "/"
        option, value = _target(process.command)
        script = "" if option else os.path.join(folder, value)
        if option == "m":
            package = value.partition(".")[0]
        elif option == "c":  # as multiprocessing starts its children
            package = parent.package if parent else ""
        else:
            package = _package_of(script, f"{base}/root")
        return cls(package, folder, mounts, script)


def _view(base: str) -> str:
    root = os.stat(f"{base}/root")
    return f"{os.readlink(f'{base}/ns/mnt')} {root.st_dev} {root.st_ino}"


def _target(command: list[str]) -> tuple[str, str]:
    """The option, `m` or `c`, and its value. A script has no option."""
    arguments = iter(command[1:])
    for argument in arguments:
        if not argument.startswith("-"):
            return "", argument
        if option := _VALUED_OPTION.fullmatch(argument):
            value = option[2] or next(arguments, "")
            if option[1] in "cm":
                return option[1], value
    return "c", ""


def _package_of(script: str, root: str) -> str:
    module, installed = module_name(script)
    if installed:
        return module.partition(".")[0]
    with contextlib.suppress(OSError):
        if os.path.isfile(root + script):
            with open(root + script, errors="replace") as file:
                if entry_point := _ENTRY_POINT.search(file.read(_LARGEST_ENTRY_POINT_BYTES)):
                    return entry_point[1]
    return ""

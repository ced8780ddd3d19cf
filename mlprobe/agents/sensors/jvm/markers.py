"""The marker file with which a JVM is attached to, which an agent that is killed may leave."""

import contextlib
import os
from pathlib import Path

_PREFIX = ".attach_pid"


def remove_stale(since: float) -> None:
    """Remove ours from this run whose JVM has ended. A live one may yet look for its marker."""
    for marker in Path("/tmp").glob(f"{_PREFIX}[0-9]*"):
        with contextlib.suppress(OSError):
            found = marker.lstat()
            could_be_ours = found.st_uid == os.geteuid() and found.st_mtime >= since
            if could_be_ours and not Path("/proc", marker.name.removeprefix(_PREFIX)).exists():
                marker.unlink()

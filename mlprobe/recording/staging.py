"""Where recordings wait while their job runs, if their folder lies where the job could trip on it.

A staging root mirrors absolute paths: the recordings of /data/out wait in ROOT/data/out. So readers
find them from the folder's name alone, and any process can tell where one belongs.
"""

import contextlib
import os
import stat
import sys
from pathlib import Path

from mlprobe.recording.schema import SUFFIX

_ROOT_NAME = "mlprobe-staging"


def roots() -> list[Path]:
    """The home folder comes first, because a cluster's nodes usually share it."""
    if sys.platform != "linux":
        return []
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    found = [Path(state, _ROOT_NAME)]
    found += (Path(shared, f"{_ROOT_NAME}-{os.geteuid()}") for shared in ("/var/tmp", "/tmp"))
    return [root for root in found if root.is_absolute() and _is_absent_or_ours(root)]


def _is_absent_or_ours(root: Path) -> bool:
    try:
        status = root.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()


def mirror(folder: Path, root: Path) -> Path:
    return root.joinpath(*Path(os.path.realpath(folder)).parts[1:])


def root_of(path: Path) -> Path | None:
    return next((up for up in (path, *path.parents) if up.name.startswith(_ROOT_NAME)), None)


def destination(path: Path) -> Path:
    """Where a staged file or folder belongs. Any other belongs where it is."""
    root = root_of(path)
    if not root:
        return path
    final = "/" / path.relative_to(root)
    with contextlib.suppress(OSError, ValueError):
        return final.relative_to(Path.cwd())
    return final


def staged_in(folder: Path) -> list[Path]:
    """The recordings that wait to go into this folder, or one under it."""
    return [path for root in roots() for path in files_under(mirror(folder, root), SUFFIX)]


def files_under(folder: Path, suffix: str = "") -> list[Path]:
    """`rglob` fails if a running job removes one of its folders meanwhile."""
    walked = os.walk(folder)
    return [
        Path(above, name) for above, _, names in walked for name in names if name.endswith(suffix)
    ]


def recordings_in(folder: Path) -> list[Path]:
    """Those in or under a folder, and those that wait to go there."""
    staged = staged_in(folder)  # first, so that one which moves meanwhile is not missed
    present = files_under(folder, SUFFIX)
    names = {path.name for path in present}
    return sorted(present + [path for path in staged if path.name not in names])


def current(path: Path) -> Path:
    """Where a recording is now. A staged one moves to its folder when its job ends."""
    return path if os.path.exists(path) else destination(path)

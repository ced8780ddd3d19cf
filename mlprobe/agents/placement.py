"""Chooses where a run is recorded, so that nothing of ours appears where the job can trip on it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from mlprobe.recording import staging

# This bounds the delay before the job starts.
_MOST_WORDS = 500


def place_for(folder: Path, command: Sequence[str] = (), chosen: bool = True) -> Path:
    """The folder itself, or its mirror under a staging root. It is `chosen` if the user named it.

    A chosen folder may be the only disk that outlasts a container, or that other nodes see. So its
    recordings wait on another disk only if the job's own command names it.
    """
    final, workspace = Path(os.path.realpath(folder)), _workspace()
    if not _can_be_made(final):
        return folder  # recording fails at once, and says why
    needed = not chosen or _is_named(final, command)
    if not needed and not (workspace and final.is_relative_to(workspace)):
        return folder
    roots = [root for root in staging.roots() if _can_be_made(root) and _is_apart(root, workspace)]
    disk = _existing(final).stat().st_dev
    usable = [root for root in roots if _existing(root).stat().st_dev == disk]
    if needed:
        usable += roots
    return staging.mirror(final, usable[0]) if usable else folder


def git_tree(folder: Path) -> Path | None:
    return next((up for up in (folder, *folder.parents) if os.path.lexists(up / ".git")), None)


def _workspace() -> Path | None:
    """The job's working folder, or the git tree that it is in. Containers often start in /."""
    try:
        here = Path.cwd()
    except FileNotFoundError:
        return None
    return git_tree(here) or (here if here != here.parent else None)


def _is_apart(root: Path, workspace: Path | None) -> bool:
    """A job that runs in the home folder does not mind what goes on in an existing ~/.local."""
    if not workspace or not root.is_relative_to(workspace):
        return True
    top = workspace / root.relative_to(workspace).parts[0]
    return top.name.startswith(".") and top.exists() and not git_tree(workspace)


def _is_named(folder: Path, command: Sequence[str]) -> bool:
    """Whether the command names the folder, or a path that the job may expect to find unused."""
    words = [word for argument in command[1:] for word in re.split(r"[\s=,;'\"<>]+", argument)]
    for word in filter(None, [*command[1:], *words][:_MOST_WORDS]):
        path = Path(os.path.realpath(word))
        if path == folder or (folder.is_relative_to(path) and _is_unused(path)):
            return True
        if path.is_relative_to(folder) and not folder.exists():
            return True
    return False


def _is_unused(folder: Path) -> bool:
    try:
        with os.scandir(folder) as entries:
            return next(entries, None) is None
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _existing(path: Path) -> Path:
    return next(up for up in (path, *path.parents) if os.path.exists(up))


def _can_be_made(folder: Path) -> bool:
    above = _existing(folder)
    return above.is_dir() and os.access(above, os.W_OK | os.X_OK, effective_ids=True)

"""Finds the folders where an ordinary user's job may write, though others own the way to them.

An overlay copies a file's folders before it takes a write. In a user namespace it cannot copy one
of another user or group, such as /var/tmp or /data, so the sandbox makes those beforehand.
"""

import contextlib
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Mapping

_SEARCH_S = 1.0
_NOT_SEARCHED = ("/proc", "/sys", "/dev", "/usr")


def writable_folders(command: Iterable[str], environment: Mapping[str, str]) -> list[str]:
    """All that the command or its variables name, and those that a short search finds."""
    if os.geteuid() == 0:
        return []
    texts = (*command, *environment.values())
    words = {word for text in texts for word in re.split(r"[\s=,:;'\"]+", text) if "/" in word}
    named = {_nearest_folder(word) for word in (".", "/var/tmp", *words)}
    found = {folder for folder in named if os.access(folder, os.W_OK)}
    waiting = deque(["/", "/dev/shm", *found])
    deadline = time.monotonic() + _SEARCH_S
    while waiting and time.monotonic() < deadline:
        with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False) or entry.path in _NOT_SEARCHED:
                    continue
                if os.access(entry.path, os.W_OK):
                    found.add(entry.path)
                status = entry.stat()
                if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
                    waiting.append(entry.path)
    return sorted(found)


def _nearest_folder(path: str) -> str:
    path = os.path.realpath(path)
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path

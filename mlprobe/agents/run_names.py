"""Keeps apart the jobs that run at once under one launcher's id, as in a batch script with `&`."""

import errno
import fcntl
import hashlib
import itertools
import os
import socket
from pathlib import Path


def claim(folder: Path, rank: int | None) -> Path:
    """This folder, or a numbered one while it has a command of the same rank on this node.

    The claim lasts as long as this process. An abstract address is a lock that leaves no file.
    """
    numbered = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
    names = itertools.chain([folder], numbered)
    return next(name for name in names if _take(name, rank))


def _take(folder: Path, rank: int | None) -> bool:
    key = repr((os.path.realpath(folder), socket.gethostname(), rank)).encode()
    try:
        with socket.socket(socket.AF_UNIX) as lock:
            lock.bind(f"\0mlprobe-{hashlib.sha256(key).hexdigest()}")
            fcntl.fcntl(lock, fcntl.F_DUPFD_CLOEXEC, 3)  # above the job's standard streams
    except OSError as error:
        return error.errno != errno.EADDRINUSE
    return True

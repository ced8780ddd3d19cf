"""Folders in which a JVM writes for us: Flight Recorder's files, and Spark's event log.

Each belongs to one JVM and is removed only when that JVM is done with it. Its name says who made it
and who uses it, so any later mlprobe can tell whether it is abandoned.
"""

import contextlib
import ctypes
import errno
import fcntl
import glob
import os
import re
import shutil
import socket
import subprocess
import zlib
from pathlib import Path, PurePosixPath

from mlprobe.agents.kernel import headroom, linux

# Never /tmp, which jobs clear, fill and mount over.
PLACES = ("/var/tmp", "/dev/shm")
# Far more than we write, so that it is not we who fill a disk.
FREE_BYTES = 1 << 30
# More than a JVM writes between two of our looks at it, with what it writes as it stops.
RESERVED_BYTES = 32 << 20

_NAME = re.compile(r"mlprobe-\w+-(\w+)-(\d+\.\d+)-(\d+\.\d+)")
_KEEP_SIZE, _PUNCH_HOLE = 1, 2
_REMOVE_AFTER = """
while read -r _ _ state _ <"/proc/$1/stat" && [ "$state" != Z ]; do sleep 1; done; rm -rf "$2"
"""
_REMOVER_TASKS = 2
_OUTERMOST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO

_libc = ctypes.CDLL(None)


class SeenBy:
    """A folder as a process sees it. `path` reaches it from here, even after that process ends."""

    def __init__(self, pid: int, folder: str) -> None:
        self.path = Path(folder)
        self._fd: int | None = None
        proc = f"/proc/{pid}"
        if os.path.samefile(f"{proc}/root", "/") and os.path.samefile(
            f"{proc}/ns/mnt", "/proc/self/ns/mnt"
        ):
            return
        fd = os.open(f"{proc}/root", os.O_PATH)
        for name in PurePosixPath(folder).parts[1:]:
            try:  # a link would be followed among our mounts, not its
                inner = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            finally:
                os.close(fd)
            fd = inner
        self._fd, self.path = fd, Path(f"/proc/self/fd/{fd}")

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


def prefix(kind: str, agent: int) -> str:
    """The start of a folder's name. The rest is the `mark` of the JVM that uses it."""
    return f"mlprobe-{kind}-{_pid_space()}-{mark(agent)}-"


def mark(pid: int | str) -> str | None:
    """A running process's pid and start time. Unlike the pid alone, that is never used again."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
    except OSError:
        return None
    return f"{pid}.{int(fields[19])}" if fields and fields[0] not in (b"Z", b"X") else None


def reserve(path: Path, start: int = 0) -> None:
    """Set space aside from `start` on, so that the file's writer can go on if the disk fills.

    The space of what lies before `start` is given back, and that part then reads as zeros.
    """
    with contextlib.suppress(OSError):
        fd = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        # Python's posix_fallocate takes no mode. A file system that cannot do this goes without.
        for mode, *span in ((_PUNCH_HOLE, 0, start), (0, start, RESERVED_BYTES)):
            _libc.fallocate(fd, mode | _KEEP_SIZE, *map(ctypes.c_int64, span))
        os.close(fd)


def sweep(kind: str = "*") -> None:
    """Clear away this process's folders, and those of agents that have ended."""
    for folder in (path for place in PLACES for path in glob.glob(f"{place}/mlprobe-{kind}-*")):
        with contextlib.suppress(OSError):  # another sweep was first
            name = _NAME.fullmatch(os.path.basename(folder))
            if name and os.lstat(folder).st_uid == os.geteuid():
                _sweep_one(folder, *name.groups())


def _sweep_one(folder: str, pid_space: str, agent: str, jvm: str) -> None:
    if pid_space != _pid_space():
        if _have_ended_elsewhere(agent, jvm):
            shutil.rmtree(folder)
    elif _running(agent) in (None, os.getpid()):
        if pid := _running(jvm):
            _remove_after(pid, folder)
        else:
            shutil.rmtree(folder)
            _remove_socket(jvm.partition(".")[0])


def _have_ended_elsewhere(*marks: str) -> bool:
    """The outermost pid namespace sees every process, under another pid but the same start time."""
    if os.stat("/proc/self/ns/pid").st_ino != _OUTERMOST_PID_NAMESPACE:
        return False
    everyone = filter(None, map(mark, filter(str.isdigit, os.listdir("/proc"))))
    starts = {running.partition(".")[2] for running in everyone}
    return starts.isdisjoint(marked.partition(".")[2] for marked in marks)


def _remove_socket(pid: str) -> None:
    """The one that we had a JVM open, which it leaves if it is killed."""
    path = f"/tmp/.java_pid{pid}"
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)


def _pid_space() -> str:
    """Containers can share a folder, and each has its own pids."""
    return f"{zlib.crc32(linux.identity('pid').encode()):08x}"


def _running(marked: str) -> int | None:
    pid = int(marked.partition(".")[0])
    return pid if mark(pid) == marked else None


def _remove_after(pid: int, folder: str) -> None:
    """Leave a shell to wait for a JVM that outlives us. Its lock on the folder keeps it to one."""
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if headroom.tasks(pid).spare >= _REMOVER_TASKS:
            subprocess.Popen(
                ["/bin/sh", "-c", _REMOVE_AFTER, "mlprobe-sweeper", str(pid), folder],
                stdin=lock,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PATH": os.defpath},
                start_new_session=True,
            )
    finally:
        os.close(lock)

"""What a thread waits for, from its system call, on kernels that do not name its wait channel."""

import contextlib
import os

_TRANSFER, _NOT_FILES = "transfer", "kernel_lock"
# Each goes by a word that the kernel's own channel would hold. Numbers on x86-64, then on arm64.
_CALLS = {
    "futex": ([202], [98]),
    "nanosleep": ([35, 230], [101, 115]),
    "sigsuspend": ([34, 130], [133]),
    "epoll": ([7, 23, 232, 270, 271, 281, 441], [22, 72, 73, 441]),  # with poll and select
    # read, write, their vector forms, and sending and receiving
    _TRANSFER: ([0, 1, 19, 20, 44, 45, 46, 47], [63, 64, 65, 66, 206, 207, 211, 212]),
    # Memory maps, ioctl and new processes also sleep uninterruptibly, but not for a disk.
    _NOT_FILES: ([9, 10, 11, 12, 16, 28, 56, 58, 435], [29, 214, 215, 220, 222, 226, 233, 435]),
}
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(os.uname().machine)
_NAMES = {} if _COLUMN is None else {n: name for name, ns in _CALLS.items() for n in ns[_COLUMN]}


def channel_of(pid: int, state: str, syscall: bytes) -> str:
    """From the content of /proc/PID/task/TID/syscall. It is empty for a file's I/O."""
    words = syscall.split()
    name = _NAMES.get(int(words[0])) if words and words[0].isdigit() else None
    if state == "D":
        return name if name == _NOT_FILES else ""
    if name == _TRANSFER:
        return _channel_of_descriptor(f"/proc/{pid}/fd/{int(words[1], 16)}")
    return name or "syscall"


def _channel_of_descriptor(link: str) -> str:
    with contextlib.suppress(OSError):
        target = os.readlink(link)
        if target.startswith("pipe:"):
            return "pipe_io"
        if target.startswith(("/dev/pts/", "/dev/tty")):
            return "n_tty"
        if target.startswith("socket:") and b"UNIX" in os.getxattr(link, "system.sockprotoname"):
            return "unix_stream"
    return "syscall"

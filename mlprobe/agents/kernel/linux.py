"""What agents need of Linux, and Python 3.11's standard library does not wrap."""

import ctypes
import os
import time
from pathlib import Path

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
PR_SET_PTRACER = 0x59616D61
_MFD_CLOEXEC = 1

# The number of `get_robust_list`, and where glibc keeps that list in a thread's record.
_ROBUST_LISTS = {"x86_64": (274, 0x2E0), "aarch64": (100, 0xE0)}

_libc = ctypes.CDLL(None, use_errno=True)


def prctl(option: int, value: int) -> None:
    """Set a process option. One that this kernel lacks is ignored."""
    _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def memory_file(name: str) -> int:
    """conda's Pythons lack this in `os`, since they are built against an old glibc."""
    descriptor: int = _libc.memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def pthread_of(tid: int) -> int | None:
    """A thread's `pthread_t`, if it is glibc's: the kernel knows a list that lies inside that."""
    call, offset = _ROBUST_LISTS.get(os.uname().machine, (0, 0))
    head, size = ctypes.c_ulong(), ctypes.c_ulong()
    if not call or _libc.syscall(call, tid, ctypes.byref(head), ctypes.byref(size)) != 0:
        return None
    return head.value and head.value - offset


def identity(*kinds: str) -> str:
    """Equal for two processes if they run on one kernel and share namespaces of these kinds."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return " ".join([boot, *(os.readlink(f"/proc/self/ns/{kind}") for kind in kinds)])


def since_boot_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def enter_namespace(path: str) -> None:
    with open(path, "rb") as namespace:
        if _libc.setns(namespace.fileno(), 0) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def pending_signals(pid: int) -> set[int]:
    """Those sent to a process that it has not taken yet. A KILL stays so while it dies."""
    try:
        with open(f"/proc/{pid}/status", errors="replace") as status:
            bits = int(status.read().split("ShdPnd:")[1].split()[0], 16)
    except (OSError, IndexError):
        return set()
    return {number + 1 for number in range(bits.bit_length()) if bits >> number & 1}

"""Samples where one thread runs, through `perf_event_open`. It never pauses the thread."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import struct
from collections.abc import Iterator

PERIOD_US = 10_300  # not a multiple of the kernel's tick
_SYSCALLS = {"x86_64": 298, "aarch64": 241, "ppc64le": 319}
_SOFTWARE, _TASK_CLOCK, _CLOSE_ON_EXEC, _SAMPLE_RECORD = 1, 1, 8, 9
_IP_AND_STACK = 1 << 0 | 1 << 13
# The kernel's own time is left out, because only that is allowed at `perf_event_paranoid=2`.
_USER_SPACE_ONLY = 1 << 5 | 1 << 6
_DISABLED = 1
_ENABLE_FOR = 0x2402  # PERF_EVENT_IOC_REFRESH: so many samples, after which it is disabled again
# The timer fires this often until it finds the thread outside the kernel. Sooner would crowd it.
_SOON_US = 50
_STACK_WORDS = 16
_ATTRIBUTES = struct.Struct("IIQQQQQ40xI4x")
_RECORD_HEAD = struct.Struct("IHH")
_SAMPLE = struct.Struct(f"QQ{_STACK_WORDS}Q")
_POSITIONS, _POSITIONS_AT = struct.Struct("QQ"), 1024
_RING_BYTES = 64 << 10

_libc = ctypes.CDLL(None, use_errno=True)


def _open(tid: int, period_us: int, flags: int) -> int:
    """Raises `OSError` where the kernel does not allow it."""
    if not (number := _SYSCALLS.get(os.uname().machine)):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    attributes = _ATTRIBUTES.pack(
        *(_SOFTWARE, _ATTRIBUTES.size, _TASK_CLOCK, period_us * 1000, _IP_AND_STACK, 0),
        *(flags, _STACK_WORDS * 8),
    )
    arguments = map(ctypes.c_long, (tid, -1, -1, _CLOSE_ON_EXEC))
    fd = _libc.syscall(ctypes.c_long(number), ctypes.create_string_buffer(attributes), *arguments)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(fd)


class Sampler:
    """Takes a sample in each period."""

    def __init__(self, tid: int) -> None:
        fd = _open(tid, PERIOD_US, _USER_SPACE_ONLY)
        try:
            self._ring = mmap.mmap(fd, mmap.PAGESIZE + _RING_BYTES)
        finally:
            os.close(fd)

    def drain(self) -> Iterator[list[int]]:
        """Each new sample's address, followed by the top of its stack."""
        head, tail = _POSITIONS.unpack_from(self._ring, _POSITIONS_AT)
        ring = self._ring[mmap.PAGESIZE :]
        fresh = (ring + ring)[tail % len(ring) :][: head - tail]
        struct.pack_into("Q", self._ring, _POSITIONS_AT + 8, head)
        offset = 0
        while offset < len(fresh):
            kind, _, size = _RECORD_HEAD.unpack_from(fresh, offset)
            if kind == _SAMPLE_RECORD and size >= _RECORD_HEAD.size + _SAMPLE.size:
                address, _, *stack = _SAMPLE.unpack_from(fresh, offset + _RECORD_HEAD.size)
                yield [address, *stack]
            offset += size

    def close(self) -> None:
        self._ring.close()


class OnDemand(Sampler):
    """Takes a sample only when it is asked for one, and costs the thread nothing in between."""

    def __init__(self, tid: int) -> None:
        self._fd = _open(tid, _SOON_US, _USER_SPACE_ONLY | _DISABLED)
        try:
            self._ring = mmap.mmap(self._fd, 2 * mmap.PAGESIZE)
        except OSError:
            os.close(self._fd)
            raise

    def take_one(self) -> None:
        with contextlib.suppress(OSError):  # the thread has ended
            fcntl.ioctl(self._fd, _ENABLE_FOR, 1)

    def close(self) -> None:
        super().close()
        os.close(self._fd)

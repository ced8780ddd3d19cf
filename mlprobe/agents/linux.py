"""System calls that Python 3.11's standard library does not wrap."""

import ctypes
import os

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
PR_SET_PTRACER = 0x59616D61

_libc = ctypes.CDLL(None, use_errno=True)


def prctl(option: int, value: int) -> None:
    """Set a process option. One that this kernel lacks is ignored."""
    _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def enter_namespace(path: str) -> None:
    with open(path, "rb") as namespace:
        if _libc.setns(namespace.fileno(), 0) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

"""Move this process into a network namespace that has only loopback."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1


def enter() -> bool:
    """False, with nothing changed, where namespaces are forbidden. Needs a single thread."""
    if sys.platform != "linux":
        return False
    # AppArmor may grant the namespace and then refuse to set it up. There is no way back out of
    # one, so a child tries first.
    if (scout := os.fork()) == 0:
        status = 1
        try:
            _unshare()
            status = 0
        finally:
            os._exit(status)
    if os.waitpid(scout, 0)[1] != 0:
        return False
    try:
        _unshare()
    except OSError:
        return False
    return True


def _unshare() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNET) != 0:
        user, group = os.geteuid(), os.getegid()
        if libc.unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "unshare")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))

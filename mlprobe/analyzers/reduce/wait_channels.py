"""What one thread's state and kernel wait channel mean."""

import re
from enum import IntEnum, auto


class Wait(IntEnum):
    GONE = auto()
    RUNNING = auto()
    STOPPED = auto()
    REMOTE_FILE = auto()
    DISK = auto()
    TIMER = auto()
    PIPE = auto()
    LOCK = auto()
    EVENTS = auto()  # on any of several sockets
    OTHER = auto()


# The first match wins.
_PATTERNS = {
    Wait.GONE: r"[XZ] ",
    Wait.RUNNING: r"R ",
    Wait.STOPPED: r"[Tt] ",
    Wait.REMOTE_FILE: r". .*(rpc_wait|nfs|ptlrpc|cl_sync_io|osc_|ceph|cifs|p9_|request_wait_ans)",
    Wait.DISK: r"D .*(folio|page|io_sched|blk|[bd]io|jbd2|ext4|xfs|xlog|btrfs|dirty|buffer|rq_qos)",
    Wait.TIMER: r". .*(nanosleep|pause|sigsuspend)",
    Wait.PIPE: r". .*(pipe_|unix_stream|n_tty)",
    Wait.LOCK: r". .*futex|D ",
    Wait.EVENTS: r". .*(ep_poll|epoll|poll_schedule|do_sys_poll|do_select)",
    Wait.OTHER: r"",
}


def wait_of(state: str, channel: str) -> Wait:
    if state == "D" and not channel:  # on a kernel that names none, the commonest such wait
        return Wait.DISK
    return next(wait for wait, known in _PATTERNS.items() if re.match(known, f"{state} {channel}"))

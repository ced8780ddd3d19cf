"""Delays and drops packets in user space, between pairs of tap devices: many kernels have no
netem."""

import contextlib
import fcntl
import os
import random
import select
import struct
import time
from collections import deque

from mlprobe.errors import MlprobeError

QUEUE_PACKETS = 10_000
_SET_INTERFACE, _SET_OFFLOAD = 0x400454CA, 0x400454D0
# A tap with a virtio header and these offloads passes 64 kB of a stream as one packet.
_TAP_FLAGS = 0x0002 | 0x1000 | 0x4000
_CHECKSUM_AND_SEGMENTATION = 0x1 | 0x2 | 0x4


def open_tap(name: str, offloads: bool) -> int:
    try:
        fd = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(fd, _SET_INTERFACE, struct.pack("16sH22x", name.encode(), _TAP_FLAGS))
        fcntl.ioctl(fd, _SET_OFFLOAD, _CHECKSUM_AND_SEGMENTATION * offloads)
    except OSError as error:
        raise MlprobeError(f"--delay and --loss need /dev/net/tun: {error.strerror}") from None
    return fd


def relay(pairs: list[tuple[int, int]], delay_s: float, loss: float) -> None:
    """Each pair is the switch's end and the node's. Packets are held, or lost, on their way to
    the node."""
    to_nodes, dice = dict(pairs), random.Random(0)
    routes = to_nodes | {plug: near for near, plug in pairs}
    held: deque[tuple[float, int, bytes]] = deque()
    with select.epoll() as taps:
        for fd in routes:
            taps.register(fd, select.EPOLLIN)
        while True:
            # epoll's own timeout counts whole milliseconds.
            select.select([taps], [], [], max(held[0][0] - time.monotonic(), 0) if held else None)
            for fd, _ in taps.poll(0):
                try:
                    packet = os.read(fd, 1 << 17)
                except OSError:  # its node has ended
                    taps.unregister(fd)
                    continue
                if fd not in to_nodes:
                    _send(routes[fd], packet)
                elif dice.random() >= loss:
                    held.append((time.monotonic() + delay_s, routes[fd], packet))
            while held and held[0][0] <= time.monotonic():
                _send(*held.popleft()[1:])


def _send(fd: int, packet: bytes) -> None:
    with contextlib.suppress(OSError):  # the interface is not up yet, or no longer there
        os.write(fd, packet)

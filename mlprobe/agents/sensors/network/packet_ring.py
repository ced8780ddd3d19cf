"""A packet socket with a ring that the kernel fills (TPACKET_V3), read without system calls."""

import ctypes
import mmap
import socket
import struct
from collections.abc import Iterator

from mlprobe.agents.sensors.network.packet_filter import INSTRUCTION, Choice, program

_ALL_PROTOCOLS = socket.htons(3)
_SOL_PACKET, _RX_RING, _STATISTICS, _VERSION, _V3, _ATTACH_FILTER = 263, 5, 6, 10, 2, 26
# The ring holds about 30,000 headers, or 2.5 s of a trickle.
_BLOCK_BYTES, _BLOCKS, _FRAME_BYTES = 1 << 15, 128, 256
# The kernel hands over a block that is not full after this long.
HANDOVER_MS = 20

_BLOCK_STATUS_AT, _OURS = 8, 1
_BLOCK_HEAD = struct.Struct("=8xIII").unpack_from
# `struct tpacket3_hdr`, and then the interface and the direction from `struct sockaddr_ll`.
_PACKET_HEAD = struct.Struct("=IIIII4xH26x7s").unpack_from


def open_channel() -> socket.socket:
    """Start to capture on every interface. Raises `OSError` where that is not allowed."""
    channel = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, _ALL_PROTOCOLS)
    _attach(channel, Choice())
    channel.setsockopt(_SOL_PACKET, _VERSION, _V3)
    frames = _BLOCK_BYTES // _FRAME_BYTES * _BLOCKS
    request = struct.pack("7I", _BLOCK_BYTES, _BLOCKS, _FRAME_BYTES, frames, HANDOVER_MS, 0, 0)
    channel.setsockopt(_SOL_PACKET, _RX_RING, request)
    return channel


def _attach(channel: socket.socket, choice: Choice) -> None:
    code = program(choice)
    memory = ctypes.create_string_buffer(code)
    described = struct.pack("HP", len(code) // INSTRUCTION.size, ctypes.addressof(memory))
    channel.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, described)


class Ring:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._memory = mmap.mmap(channel.fileno(), _BLOCK_BYTES * _BLOCKS)
        self._next = 0

    def choose(self, choice: Choice) -> None:
        _attach(self._channel, choice)

    def packets(self) -> Iterator[tuple[int, bytes, int, bytes]]:
        """Unix time in µs, where it was seen, its length from the IP header on, and its headers."""
        memory = self._memory
        for _ in range(_BLOCKS):  # once around at most, however fast the kernel refills it
            block = self._next * _BLOCK_BYTES
            status, count, at = _BLOCK_HEAD(memory, block)
            if not status & _OURS:
                return
            at += block
            for _ in range(count):
                step, seconds, nanoseconds, kept, size, start, tap = _PACKET_HEAD(memory, at)
                start += at
                t_us = seconds * 1_000_000 + nanoseconds // 1000
                yield t_us, tap, size, memory[start : start + kept]
                at += step
            struct.pack_into("=I", memory, block + _BLOCK_STATUS_AT, 0)
            self._next = (self._next + 1) % _BLOCKS

    def new_drops(self) -> int:
        """How many packets found the ring full since the last call."""
        _, dropped, _ = struct.unpack("3I", self._channel.getsockopt(_SOL_PACKET, _STATISTICS, 12))
        return int(dropped)

"""Whose socket is at one end of a packet's route, from /proc/net."""

import contextlib
import ipaddress
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

import psutil

from mlprobe.agents.sensors.system.holdings import Holdings
from mlprobe.agents.sensors.system.tree import Tree

STRANGER = 0
# The address and port of a socket, and those of its peer. What it leaves open is empty.
_Key = tuple[bytes, bytes, bytes, bytes]
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"
# A closed socket's packets may still be in the ring, or waiting for the next survey.
_MEMORY_US = 3_000_000
# A socket can be handed to the job after it was first seen.
_RESCAN_US = 10_000_000


class Owners:
    """The sockets of one protocol."""

    def __init__(self, protocol: str, tree: Tree, holdings: Holdings) -> None:
        self._tables = [Path("/proc/net", name) for name in (protocol, f"{protocol}6")]
        self._tree = tree
        self._holdings = holdings
        self._pids: dict[int, int] = {}  # by inode
        self._sockets: dict[_Key, tuple[int, int]] = {}  # the pid, and when it was last seen
        self._addresses: set[bytes] = set()
        self._due_us = 0

    def look(self, t_us: int) -> None:
        present = list(self._present())
        if t_us >= self._due_us or any(inode not in self._pids for _, inode in present):
            self._due_us = t_us + _RESCAN_US
            self._tree.discover(t_us)
            held = {
                inode: process.pid
                for process in reversed(self._tree.processes.values())  # the oldest holder wins
                for inode in self._holdings.scan(t_us, process).sockets
            }
            self._pids = {i: held.get(i) or self._pids.get(i, STRANGER) for _, i in present}
            self._addresses = _own_addresses()
        self._sockets = {k: v for k, v in self._sockets.items() if t_us - v[1] < _MEMORY_US}
        self._sockets |= {key: (self._pids[inode], t_us) for key, inode in present}

    def sender(self, route: bytes) -> int | None:
        """The pid of the job's process at the route's start, `STRANGER`, or `None` if unknown."""
        half = (len(route) - 4) // 2
        address, port = route[:half], route[-4:-2]
        keys = [(address, port, route[half:-4], route[-2:]), (address, port, b"", b"")]
        ip = ipaddress.ip_address(address)
        if address in self._addresses or ip.is_loopback or ip.is_multicast:
            keys.append((b"", port, b"", b""))
        return next((self._sockets[key][0] for key in keys if key in self._sockets), None)

    def _present(self) -> Iterator[tuple[_Key, int]]:
        for table in self._tables:
            with contextlib.suppress(FileNotFoundError):  # IPv6 may be turned off
                for line in table.read_text().splitlines()[1:]:
                    fields = line.split()
                    # A socket has no inode until it is accepted, or once it is closed.
                    if inode := int(fields[9]):
                        yield (*_endpoint(fields[1]), *_endpoint(fields[2])), inode


def _endpoint(text: str) -> tuple[bytes, bytes]:
    words, port = map(bytes.fromhex, text.split(":"))
    # The kernel prints each word of an address as a number of this machine.
    count = len(words) // 4
    address = struct.pack(f"={count}I", *struct.unpack(f"!{count}I", words))
    address = address.removeprefix(_IPV4_IN_IPV6)
    return address if any(address) else b"", port if any(port) else b""


def _own_addresses() -> set[bytes]:
    return {b"\xff" * 4} | {
        socket.inet_pton(one.family, text.partition("%")[0])
        for interface in psutil.net_if_addrs().values()
        for one in interface
        if one.family in (socket.AF_INET, socket.AF_INET6)
        for text in filter(None, (one.address, one.broadcast))
    }

"""The kernel's sock_diag interface: TCP sockets with their `tcp_info`, without root."""

import contextlib
import errno
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlprobe.agents.kernel import linux

ESTABLISHED, SYN_SENT, TIME_WAIT, CLOSED, CLOSE_WAIT, LAST_ACK = 1, 2, 6, 7, 8, 9
LISTEN, CLOSING = 10, 11

_NETLINK_SOCK_DIAG = 4
_BY_FAMILY = 20
_REQUEST, _DUMP = 0x1, 0x300
_INFO_ATTRIBUTE = 2
_DESTROY_GROUPS = 0b101  # TCP over IPv4 and over IPv6
_STATES = 0xFFF & ~(1 << TIME_WAIT | 1 << CLOSED)
# The default holds under 200 closings. The kernel caps this at net.core.rmem_max.
_CLOSINGS_BUFFER_BYTES = 8 << 20
# Replies queue up before we read them, so a batch must fit the default receive buffer.
_LOOKUP_BATCH = 32

_HEAD = struct.Struct("=IHHII")
_QUERY = struct.Struct("=BBBxI48s")
_MESSAGE = struct.Struct("=BB2x48s4xIIII")
_ATTRIBUTE = struct.Struct("=HH")
_INFO = struct.Struct("=xB14xI4xI16xI4xII8xI28xI16xQQ8xIIII8xQQQ8xQQ12xI")
# What stands for a field that this kernel does not have.
UNKNOWN = -1
# By the size that `tcp_info` reached in Linux 4.1, 4.6, 4.10, 4.19 and 5.4, the fields that it has.
_FIELDS_BY_SIZE = {0: 0, 104: 8, 136: 10, 160: 14, 192: 17, 224: 19, 232: 20}


class Info(NamedTuple):
    """The fields of `struct tcp_info` that we use, in its order. Old kernels give fewer."""

    congestion_state: int
    segment_bytes: int
    unacked_segments: int
    since_sent_ms: int
    since_received_ms: int
    since_ack_ms: int
    rtt_us: int
    retransmits: int
    acked_bytes: int
    received_bytes: int
    unsent_bytes: int
    min_rtt_us: int
    received_segments: int
    sent_segments: int
    busy_us: int
    window_limited_us: int
    send_buffer_limited_us: int
    transmitted_bytes: int
    retransmitted_bytes: int
    window_bytes: int


class Socket(NamedTuple):
    family: int
    state: int
    identity: bytes  # struct inet_diag_sockid: ports, addresses, interface and cookie
    unread_bytes: int
    queued_bytes: int  # written, and not yet acknowledged
    inode: int
    info: Info | None

    @property
    def cookie(self) -> bytes:
        """Unique for as long as the machine is up."""
        return self.identity[40:]

    @property
    def local(self) -> str:
        return _endpoint(self.family, self.identity[4:20], self.identity[0:2])

    @property
    def remote(self) -> str:
        return _endpoint(self.family, self.identity[20:36], self.identity[2:4])


def _endpoint(family: int, address: bytes, port_bytes: bytes) -> str:
    port = int.from_bytes(port_bytes)
    if family == socket.AF_INET:
        return f"{socket.inet_ntoa(address[:4])}:{port}"
    if address.startswith(bytes(10) + b"\xff\xff"):  # IPv4 on a dual-stack socket
        return f"{socket.inet_ntoa(address[12:])}:{port}"
    return f"[{socket.inet_ntop(socket.AF_INET6, address)}]:{port}"


def connect() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)


def subscribe_to_closings() -> socket.socket | None:
    """A channel on which the kernel sends each TCP socket's last counters, if it offers one."""
    try:
        channel = connect()
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _CLOSINGS_BUFFER_BYTES)
        channel.bind((0, _DESTROY_GROUPS))
    except OSError:
        return None
    return channel


def connect_inside(pid: int) -> list[socket.socket]:
    """Open a query channel and a closings channel in another process's network namespace.

    A netlink socket stays in the namespace where it was made, so a child enters, makes them and
    passes them back. Whoever created a user namespace may enter it without privileges.
    """
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if (child := os.fork()) == 0:
            try:
                with contextlib.suppress(OSError):  # it shares our user namespace
                    linux.enter_namespace(f"/proc/{pid}/ns/user")
                linux.enter_namespace(f"/proc/{pid}/ns/net")
                channels = list(filter(None, [connect(), subscribe_to_closings()]))
                socket.send_fds(theirs, [b"."], [channel.fileno() for channel in channels])
            finally:
                os._exit(0)
        theirs.close()
        fds = socket.recv_fds(ours, 1, 2)[1]
    os.waitpid(child, 0)
    return [socket.socket(fileno=fd) for fd in fds]


def dump(channel: socket.socket) -> list[Socket]:
    """Every TCP socket of the namespace. This walks the kernel's whole hash table."""
    sockets: list[Socket] = []
    for family in (socket.AF_INET, socket.AF_INET6):
        channel.send(_query(family, _DUMP, b""))
        finished = False
        while not finished:
            for kind, body in _messages(channel.recv(1 << 16)):
                if kind == _BY_FAMILY:
                    sockets.append(parse(body))
                    continue
                finished = True
                code = -int.from_bytes(body[:4], "little", signed=True)
                # Without tcp_diag, the error comes in place of "done". IPv6 may be turned off.
                if code and family == socket.AF_INET:
                    raise OSError(code, os.strerror(code))
    return sockets


def look_up(channel: socket.socket, known: Sequence[Socket]) -> Iterator[Socket]:
    """The present state of known sockets, at a small part of the cost of a dump."""
    for start in range(0, len(known), _LOOKUP_BATCH):
        batch = known[start : start + _LOOKUP_BATCH]
        channel.send(b"".join(_query(one.family, 0, one.identity) for one in batch))
        replies = [channel.recv(4096) for _ in batch]  # an error, for one that has closed
        for reply in replies:
            yield from (parse(body) for kind, body in _messages(reply) if kind == _BY_FAMILY)


def closings(channel: socket.socket, most: int) -> tuple[list[Socket], bool]:
    """The sockets that have closed since the last call, and whether the kernel dropped some."""
    sockets: list[Socket] = []
    dropped = False
    while len(sockets) < most:
        try:
            data = channel.recv(4096, socket.MSG_DONTWAIT)
        except BlockingIOError:
            break
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            dropped = True
        else:
            sockets += (parse(body) for kind, body in _messages(data) if kind == _BY_FAMILY)
    return sockets, dropped


def parse(body: bytes) -> Socket:
    family, state, identity, unread_bytes, queued_bytes, _, inode = _MESSAGE.unpack_from(body)
    info = None
    offset = _MESSAGE.size
    while offset + _ATTRIBUTE.size <= len(body):
        size, kind = _ATTRIBUTE.unpack_from(body, offset)
        if kind == _INFO_ATTRIBUTE:
            info = parse_info(body[offset + _ATTRIBUTE.size : offset + size])
            break
        offset += _aligned(max(size, _ATTRIBUTE.size))
    return Socket(family, state, identity, unread_bytes, queued_bytes, inode, info)


def parse_info(raw: bytes) -> Info:
    if len(raw) >= _INFO.size:
        return Info._make(_INFO.unpack_from(raw))
    given = max(count for size, count in _FIELDS_BY_SIZE.items() if size <= len(raw))
    fields = _INFO.unpack(raw.ljust(_INFO.size, b"\0"))
    return Info._make(fields[:given] + (UNKNOWN,) * (len(fields) - given))


def _query(family: int, flags: int, identity: bytes) -> bytes:
    query = _QUERY.pack(family, socket.IPPROTO_TCP, 1 << (_INFO_ATTRIBUTE - 1), _STATES, identity)
    return _HEAD.pack(_HEAD.size + len(query), _BY_FAMILY, _REQUEST | flags, 0, 0) + query


def _messages(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset + _HEAD.size <= len(data):
        size, kind, *_ = _HEAD.unpack_from(data, offset)
        yield kind, data[offset + _HEAD.size : offset + size]
        offset += _aligned(max(size, _HEAD.size))


def _aligned(size: int) -> int:
    return (size + 3) & ~3

"""Counts packets into flows: a retransmitted byte once, and a packet that is seen twice once."""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from mlprobe.importers.packets.headers import ACK, DATAGRAM, FIN, PSH, RST, SYN, Header, way_back
from mlprobe.importers.packets.history import Bins, History

SIZE_LIMITS = tuple(10**power for power in range(2, 19))
_WRAP, _HALF = 1 << 32, 1 << 31
# A sequence number this far from the last one may belong to another connection on the same ports.
_FAR_BYTES = 1 << 24
_MOST_HOLES = 64
_MOST_RECENT_DATAGRAMS = 8192
# The kernel hands a packet from one interface to the next within this time.
_COPY_US = 200
# A sender that is silent this long, with nothing holding it back, has finished its message.
_PAUSE_US = 1000
# No usual link has segments this short, so the sender had no more to send.
_SHORT_SEGMENT_BYTES = 1200
_FIRST_EPHEMERAL_PORT = 32768
_UNKNOWN_SIZE = -(1 << 62)


@dataclass(eq=False, slots=True)
class Side:
    """What one end of a flow has sent."""

    route: bytes
    flow: "Flow"
    peer: "Side" = field(init=False)
    tap: Hashable = None
    sent_bytes: int = 0
    packets: int = 0
    last_us: int = 0
    # The count and the bytes of its finished messages, by their place in `SIZE_LIMITS`.
    sizes: dict[int, list[int]] = field(default_factory=dict)

    history: History | None = None
    place: int = 0  # in the history, of the bin between the next two times
    from_us: int = 0
    until_us: int = 0

    # TCP only. The stream is `sent_bytes` long, and ends before the sequence number `next`.
    next: int = -1
    initial: int = -1
    acknowledged: int = -1
    holes: tuple[tuple[int, int], ...] = ()  # stretches of the stream that were not seen
    missed_bytes: int = 0
    retransmits: int = 0
    message_bytes: int = 0
    pushed_bytes: int = 0  # the size of the last segment, if it had PSH
    sent_us: int = 0

    def end_message(self) -> None:
        if self.message_bytes > 0:
            counts = self.sizes.setdefault(bisect_left(SIZE_LIMITS, self.message_bytes), [0, 0])
            counts[0] += 1
            counts[1] += self.message_bytes
        self.message_bytes = 0


@dataclass(eq=False, slots=True)
class Flow:
    protocol: str
    first_us: int
    opener: Side = field(init=False)
    closed: bool = False
    # The connection that had the same addresses and ports before it.
    earlier: "Flow | None" = None

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.opener, self.opener.peer

    @property
    def last_us(self) -> int:
        return max(self.opener.last_us, self.opener.peer.last_us, self.first_us)


class Tally:
    def __init__(self, bins: Bins | None = None) -> None:
        """With `bins`, each side keeps a history."""
        self.flows: list[Flow] = []
        # Set this if one tap may stand for several interfaces, as in old Linux cooked captures.
        self.taps_are_vague = False
        self._bins = bins
        self._tcp: dict[bytes, Side] = {}
        self._udp: dict[bytes, Side] = {}
        # When each datagram was last counted, how often, and how often each tap has shown it.
        self._recent: OrderedDict[Header, list[Any]] = OrderedDict()

    def add(self, t_us: int, tap: Hashable, header: Header) -> None:
        route, size, sequence, acknowledged, flags = header
        if flags == DATAGRAM:
            self._add_datagram(t_us, tap, header)
            return
        side = self._tcp.get(route)
        if side is None or flags & SYN or (size and sequence != side.next):
            side = self._side_for(t_us, header, side)
            if flags & SYN:
                sequence = (sequence + 1) % _WRAP
        side.last_us, side.acknowledged = t_us, acknowledged
        if flags & (FIN | RST):
            side.flow.closed = True
            if flags & RST:  # its payload is a diagnostic
                return
        # A FIN's number tells where the stream ended, even if its last segments were missed.
        if not size and not (flags & FIN and _skips_ahead(side, sequence)):
            return

        if sequence == side.next:
            new_bytes, peer = size, side.peer
            if (
                side.pushed_bytes
                and (peer.acknowledged == sequence or side.pushed_bytes < _SHORT_SEGMENT_BYTES)
                and (peer.sent_us >= side.sent_us or t_us - side.sent_us >= _PAUSE_US)
            ):
                side.end_message()
            side.next = (sequence + size) % _WRAP
        elif not (new_bytes := _out_of_turn(side, tap, sequence, size)):
            return
        if not side.packets:
            side.tap = tap
        side.packets += 1
        side.sent_bytes += new_bytes
        side.message_bytes += new_bytes
        side.pushed_bytes, side.sent_us = flags & PSH and size, t_us
        if self._bins:
            if not side.from_us <= t_us < side.until_us:
                _enter_bin(side, self._bins, t_us)
            side.history.amounts[side.place] += new_bytes  # type: ignore[union-attr]

    def forget(self, flows: set[Flow]) -> None:
        self.flows = [flow for flow in self.flows if flow not in flows]
        for flow in flows:
            flow.earlier = None
            sides = self._tcp if flow.protocol == "tcp" else self._udp
            for side in flow.sides:
                if sides.get(side.route) is side:
                    del sides[side.route]

    def _open(self, protocol: str, route: bytes, t_us: int) -> Side:
        flow = Flow(protocol, t_us)
        side, peer = Side(route, flow), Side(way_back(route), flow)
        side.peer, peer.peer = peer, side
        # Until a SYN says otherwise, a fixed port is the one that was called.
        ports = int.from_bytes(route[-4:-2]), int.from_bytes(route[-2:])
        answering = protocol == "tcp" and ports[0] < _FIRST_EPHEMERAL_PORT <= ports[1]
        flow.opener = peer if answering else side
        sides = self._tcp if protocol == "tcp" else self._udp
        flow.earlier = sides[route].flow if route in sides else None
        sides[peer.route], sides[route] = peer, side
        self.flows.append(flow)
        return side

    def _side_for(self, t_us: int, header: Header, side: Side | None) -> Side:
        """Ports are reused, so this may be a new connection, or a late packet of the last one."""
        route, _, sequence, _, flags = header
        if side and not _belongs(side, header):
            earlier = side.flow.earlier.sides if side.flow.earlier else ()
            side = next((s for s in earlier if s.route == route and _belongs(s, header)), None)
        side = side or self._open("tcp", route, t_us)
        if flags & SYN:
            side.flow.opener = side.peer if flags & ACK else side
            if side.next < 0:
                side.next, side.initial = (sequence + 1) % _WRAP, sequence
        elif side.next < 0:
            side.next, side.message_bytes = sequence, _UNKNOWN_SIZE
        return side

    def _add_datagram(self, t_us: int, tap: Hashable, header: Header) -> None:
        route, size, ident, _, _ = header
        if seen := self._recent.get(header):
            # Equal datagrams are as many as the tap that showed the most of them.
            counted_us, counted, by_tap = seen
            shown = by_tap.get(tap, 0) + 1
            if shown <= counted:
                by_tap[tap] = shown
                return
            if self.taps_are_vague and ident and abs(t_us - counted_us) < _COPY_US:
                return
            seen[0], seen[1], by_tap[tap] = t_us, shown, shown
        else:
            self._recent[header] = [t_us, 1, {tap: 1}]
            if len(self._recent) > _MOST_RECENT_DATAGRAMS:
                self._recent.popitem(last=False)
        side = self._udp.get(route) or self._open("udp", route, t_us)
        side.packets += 1
        side.sent_bytes += size
        side.last_us, side.message_bytes = t_us, size
        side.end_message()
        if self._bins:
            if not side.from_us <= t_us < side.until_us:
                _enter_bin(side, self._bins, t_us)
            side.history.amounts[side.place] += size  # type: ignore[union-attr]


def _ahead(number: int, of: int) -> int:
    return (number - of + _HALF) % _WRAP - _HALF


def _skips_ahead(side: Side, sequence: int) -> bool:
    return side.next >= 0 and 0 < _ahead(sequence, side.next) < _FAR_BYTES


def _belongs(side: Side, header: Header) -> bool:
    _, _, sequence, acknowledged, flags = header
    if side.next < 0:
        return not (flags & SYN and side.flow.closed and not flags & ACK)
    if flags & SYN:  # sent again, or overtaken by its own data
        return (sequence + 1 + side.sent_bytes) % _WRAP == side.next
    ahead = _ahead(sequence, side.next)
    if abs(ahead) < _FAR_BYTES or -side.sent_bytes <= ahead < 0 or flags & RST:
        return True
    # A capture can miss much of one direction. Two connections differ in both.
    steady = abs(_ahead(acknowledged, side.acknowledged)) < _FAR_BYTES
    return ahead > 0 and steady and not side.flow.closed


def _out_of_turn(side: Side, tap: Hashable, sequence: int, size: int) -> int:
    """How many bytes this segment adds to the stream. Those that it skips were sent too."""
    length = side.sent_bytes
    start = length + _ahead(sequence, side.next)
    end = start + size
    before = -start if start < 0 and side.initial < 0 else 0
    after = max(end - length, 0)
    if not before and not after and end <= 0:  # a keep-alive probe
        return 0

    holes, filled = [], 0
    for low, high in side.holes:
        filled += max(min(high, end) - max(low, start), 0)
        holes += [(a, b) for a, b in ((low, min(high, start)), (max(low, end), high)) if a < b]
    if start > length or (before and end < 0):
        hole = (length, start) if start > length else (end, 0)
        holes.append(hole)
        side.missed_bytes += hole[1] - hole[0]
        side.message_bytes = _UNKNOWN_SIZE
    elif not before and not filled and tap == side.tap:
        side.retransmits += 1
    side.missed_bytes -= filled
    side.holes = tuple((low + before, high + before) for low, high in holes[-_MOST_HOLES:])
    side.next = (side.next + after) % _WRAP
    return before + after


def _enter_bin(side: Side, bins: Bins, t_us: int) -> None:
    index, history = bins.index(t_us), side.history
    if history is None:
        history = side.history = History(index, bins.step_us)
    elif history.step_us != bins.step_us:
        history.widen(bins.step_us)
    side.place = history.reach(index)
    side.from_us = (bins.origin_us or 0) + index * bins.step_us
    side.until_us = side.from_us + bins.step_us

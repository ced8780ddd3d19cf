"""What socket counters miss of the job's traffic: UDP, and the sizes of its messages.

A packet does not say whose it is, so headers are counted in memory until the next survey has
matched their flows to sockets. Only the job's are recorded, and the kernel is told to keep busy
strangers' to itself.
"""

import contextlib
import math
import os
import socket
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator

from mlprobe.agents.budget import Budget
from mlprobe.agents.sensors.network.packet_filter import Choice
from mlprobe.agents.sensors.network.packet_owners import Owners
from mlprobe.agents.sensors.network.packet_ring import HANDOVER_MS, Ring, open_channel
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.system.holdings import Holdings
from mlprobe.agents.sensors.system.tree import Tree
from mlprobe.errors import say
from mlprobe.importers.packets.headers import DATAGRAM, RAW_IP, Dissector, endpoints, way_back
from mlprobe.importers.packets.tally import SIZE_LIMITS, Flow, Side, Tally
from mlprobe.recording.writer import Writer

# Its CPU, as a part of the agent's, which pays by ticking less often.
_BUDGET_PART = 0.5
# What it does not spend is saved, up to this, so that a burst is seen whole.
_MOST_CREDIT_S = 0.25
# While credit is short, UDP may take this part of the income. The rest saves up for TCP.
_UDP_PART = 0.5
_PACKET_COST_S = 4e-6
_LOOK_EVERY_US = 50_000
# A stranger that has sent this many packets is refused for a while.
_BUSY_PACKETS, _REFUSAL_US, _MOST_REFUSED = 50, 30_000_000, 64
# A connection's last message is over after this silence. A FIN closes only one direction.
_IDLE_US, _LINGER_US = 60_000_000, 1_000_000
# Less than this between two surveys is the machine's own name lookups and clock checks.
_OWNERLESS_BYTES = 100_000


class Packets(Sensor):
    name = "packets"

    def __init__(
        self,
        writer: Writer,
        tree: Tree,
        holdings: Holdings,
        budget: Budget,
        channel: socket.socket | None = None,
    ) -> None:
        """A `channel` that was opened before the job began also has its first packets."""
        super().__init__(writer)
        self._tree = tree
        self._budget = budget
        self._channel = channel
        self._tcp_owners = Owners("tcp", tree, holdings)
        self._udp_owners = Owners("udp", tree, holdings)
        self._dissector = Dissector()
        self._streams = Tally()
        # Since the last survey: by route and tap, the datagrams of each size.
        self._datagrams: defaultdict[tuple[bytes, bytes], Counter[int]] = defaultdict(Counter)
        self._senders: dict[Flow, list[Side]] = {}  # the job's sides of each TCP flow
        self._looked_for = (0, 0)
        self._refused_until_us: dict[bytes, int] = {}
        self._choice = Choice()
        # The ring still holds datagrams that were sampled at the rate before this Unix time.
        self._chosen_us, self._earlier_one_in = 0, 1
        self._credit_s = _MOST_CREDIT_S
        self._ticked_us = self._surveyed_us = self._looked_us = 0
        self._read = self._dropped = self._new_datagrams = 0

    def start(self) -> None:
        try:
            self._ring = Ring(self._channel or open_channel())
        except OSError as error:
            fix = (
                "Capturing needs CAP_NET_RAW: run as root, or in Docker add --cap-add NET_RAW."
                if isinstance(error, PermissionError)
                else "Capturing needs a kernel with packet sockets, outside any sandbox."
            )
            problem = f"The kernel refused a packet socket ({error.strerror})"
            say(f"no packets: {problem[0].lower()}{problem[1:]}.", "The rest is recorded.", fix)
            raise Unavailable(f"{problem}, so UDP and message sizes are unseen. {fix}") from None

    def tick(self, t_us: int) -> None:
        span_s, self._ticked_us = (t_us - self._ticked_us) / 1e6, t_us
        self._credit_s = min(self._credit_s + span_s * self._cores(t_us), _MOST_CREDIT_S)
        with self._charged():
            datagrams = self._drain()
            if t_us - self._looked_us >= _LOOK_EVERY_US and self._credit_s > 0:
                self._look_for_new_flows(t_us)
        if self._credit_s < 0:
            one_in = max(self._one_in(t_us, datagrams, span_s), self._choice.udp_one_in)
            self._choose(self._choice._replace(tcp=False, udp_one_in=one_in))

    def survey(self, t_us: int) -> None:
        with self._charged():
            self._record(t_us)
            self._check_namespaces()
        span_s, self._surveyed_us = (t_us - self._surveyed_us) / 1e6, t_us
        datagrams, self._new_datagrams = self._new_datagrams, 0
        sampling = self._choice.udp_one_in > 1
        refusals = [(ports, end) for ports, end in self._refused_until_us.items() if end > t_us]
        self._refused_until_us = dict(refusals[-_MOST_REFUSED:])
        self._choose(
            Choice(
                tcp=self._choice.tcp or self._credit_s >= _MOST_CREDIT_S / 2,
                udp_one_in=self._one_in(t_us, datagrams, span_s) if sampling else 1,
                refused_ports=frozenset(self._refused_until_us),
            )
        )

    def finish(self, t_us: int) -> None:
        time.sleep(2 * HANDOVER_MS / 1000)
        self._drain()
        for flow in self._streams.flows if self._choice.tcp else ():
            for side in flow.sides:
                side.end_message()
        self._record(t_us)

    def _cores(self, t_us: int) -> float:
        return self._budget.agent_cores(t_us) * _BUDGET_PART

    @contextlib.contextmanager
    def _charged(self) -> Iterator[None]:
        began_s = time.thread_time()
        yield
        self._credit_s -= time.thread_time() - began_s

    def _drain(self) -> int:
        """Count what the ring holds. Return how many datagrams that stands for."""
        header_of, add_segment, counts = self._dissector.header, self._streams.add, self._datagrams
        chosen_us, one_in, earlier = self._chosen_us, self._choice.udp_one_in, self._earlier_one_in
        read = datagrams = 0
        for t_us, tap, size, data in self._ring.packets():
            read += 1
            if not (header := header_of(RAW_IP, data, size)):
                continue
            if header[4] == DATAGRAM:
                weight = one_in if t_us >= chosen_us else earlier
                counts[header[0], tap][header[1]] += weight
                datagrams += weight
            else:
                add_segment(t_us, tap, header)
        self._read += read
        self._new_datagrams += datagrams
        return datagrams

    def _look_for_new_flows(self, t_us: int) -> None:
        """Sockets may be gone by the next survey."""
        before, now = self._looked_for, (len(self._streams.flows), len(self._datagrams))
        both = (self._tcp_owners, self._udp_owners)
        for owners, was, count in zip(both, before, now, strict=True):
            if count > was:
                owners.look(t_us)
                self._looked_us = t_us
        self._looked_for = now

    def _one_in(self, t_us: int, datagrams: int, span_s: float) -> int:
        affordable = _UDP_PART * self._cores(t_us) * max(span_s, 0.01) / _PACKET_COST_S
        return 1 << math.ceil(math.log2(max(datagrams / affordable, 1)))

    def _choose(self, choice: Choice) -> None:
        before, self._choice = self._choice, choice
        if choice == before:
            return
        self._ring.choose(choice)
        if choice.udp_one_in != before.udp_one_in:
            self._chosen_us, self._earlier_one_in = time.time_ns() // 1000, before.udp_one_in
            self.report_lowered("UDP was sampled, so its figures are estimates")
        if choice.tcp and not before.tcp:
            self._streams = Tally()  # no message may be taken to span the pause
            self._senders = {}
            self._looked_for = (0, 0)
        if before.tcp and not choice.tcp:
            self.report_lowered(
                "TCP was captured part of the time, so its messages are a sample that may lack"
                " the largest"
            )

    def _record(self, t_us: int) -> None:
        messages: defaultdict[tuple[str, int], list[int]] = defaultdict(lambda: [0, 0])
        used_ports: set[bytes] = set()
        strangers: Counter[bytes] = Counter()  # packets, by ports
        for protocol, place, count, size in (
            *self._settle_streams(t_us, used_ports, strangers),
            *self._settle_datagrams(t_us, used_ports, strangers),
        ):
            messages[protocol, place][0] += count
            messages[protocol, place][1] += size
        for (protocol, place), totals in messages.items():
            self.writer.add("messages", t_us, protocol, SIZE_LIMITS[place], *totals)
        self._looked_for = (len(self._streams.flows), 0)
        for ports, count in strangers.items():
            both_ways = {ports, ports[2:] + ports[:2]}
            if count >= _BUSY_PACKETS and not both_ways & used_ports:
                self._refused_until_us |= dict.fromkeys(both_ways, t_us + _REFUSAL_US)

        if dropped := self._ring.new_drops():
            self._dropped += dropped
            self.report(
                "partial",
                "Packets came faster than they could be read and some were dropped, so UDP and"
                " messages are undercounted.",
            )
        self.writer.add("packets", t_us, self._read, self._dropped)
        self.delivered()

    def _settle_streams(
        self, t_us: int, used_ports: set[bytes], strangers: Counter[bytes]
    ) -> Iterator[tuple[str, int, int, int]]:
        """The messages that the job has finished sending."""
        senders, now_us = self._senders, time.time_ns() // 1000
        if new := [flow for flow in self._streams.flows if flow not in senders]:
            self._tcp_owners.look(t_us)
        for flow in new:
            senders[flow] = [side for side in flow.sides if self._tcp_owners.sender(side.route)]
        done = set()
        for flow, own in senders.items():
            ports = flow.opener.route[-4:]
            over = now_us - flow.last_us > (_LINGER_US if flow.closed else _IDLE_US)
            if own:
                used_ports.add(ports)
            elif ports not in self._refused_until_us:
                strangers[ports] += sum(side.packets for side in flow.sides)
            # A stranger's flow is judged again now and then, since a socket can change hands.
            if (over and flow.closed) or (not own and now_us - flow.first_us > _REFUSAL_US):
                done.add(flow)
            for side in own:
                if over and self._choice.tcp:
                    side.end_message()
                yield from (("tcp", place, n, moved) for place, (n, moved) in side.sizes.items())
                side.sizes = {}
        self._streams.forget(done)
        self._senders = {flow: own for flow, own in senders.items() if flow not in done}

    def _settle_datagrams(
        self, t_us: int, used_ports: set[bytes], strangers: Counter[bytes]
    ) -> Iterator[tuple[str, int, int, int]]:
        """Record the job's UDP flows, and give the datagrams that it sent."""
        # A bond or a VLAN shows a datagram at several interfaces. The one that shows most counts.
        fullest_last = sorted(self._datagrams.items(), key=lambda item: item[1].total())
        by_route = {route: sizes for (route, _), sizes in fullest_last}
        self._datagrams.clear()
        self._udp_owners.look(t_us)
        ownerless_bytes = 0
        for route, sizes in by_route.items():
            moved = sum(size * count for size, count in sizes.items())
            sender, receiver = map(self._udp_owners.sender, (route, way_back(route)))
            source, destination = endpoints(route)
            if sender:
                self.writer.add("datagrams", t_us, sender, source, destination, moved, 0)
                for size, count in sizes.items():
                    yield "udp", bisect_left(SIZE_LIMITS, size), count, size * count
            if receiver:
                self.writer.add("datagrams", t_us, receiver, destination, source, 0, moved)
            if sender or receiver:
                used_ports.add(route[-4:])
            else:
                strangers[route[-4:]] += sizes.total()
                ownerless_bytes += moved if sender is None and receiver is None else 0
        if ownerless_bytes > _OWNERLESS_BYTES:
            self.report(
                "partial",
                "Some UDP is left out because no socket was found for it. It was passing through,"
                " or its socket closed at once.",
            )

    def _check_namespaces(self) -> None:
        own = os.readlink("/proc/self/ns/net")
        for pid in self._tree.processes:
            with contextlib.suppress(OSError):  # it has just ended
                if os.readlink(f"/proc/{pid}/ns/net") != own:
                    self.report(
                        "partial",
                        "Part of the job is in another network namespace, where nothing is"
                        " captured. Put `mlprobe run` inside that namespace.",
                    )

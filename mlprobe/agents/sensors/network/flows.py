"""The job's TCP flows: bytes, queues, round-trip time and retransmissions, with their processes."""

import contextlib
import math
import os
import re
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path

from mlprobe.agents.budget import Budget
from mlprobe.agents.sensors.network import sockdiag
from mlprobe.agents.sensors.network.sockdiag import UNKNOWN, Info, Socket
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.system.holdings import Holdings
from mlprobe.agents.sensors.system.tree import Process, Tree
from mlprobe.recording.writer import Writer

# A dump finds new flows. It walks the kernel's whole table, and costs as much as hundreds of
# look-ups. Ticks may be a second apart, so one also follows soon after a socket opens or closes.
_TICKS_PER_DUMP, _SOON_US = 10, 400_000
_COUNTS = re.compile(rb"TCP: inuse (\d+) .* alloc (\d+)")
# With many sockets, dumps are spaced to take this part of the agent's budget, and only the busiest
# flows are looked up. Counters are totals, so no bytes are lost.
_SOCKET_CPU_S, _DUMPS_PART = 15e-6, 0.3
_MOST_WATCHED, _WATCHED_PER_HZ = 48, 6  # fewer where the ticks themselves are few
# While connections come and go, every tick dumps, or they would be gone before it saw them.
_CHURN_US = 1_000_000
_MOST_CLOSINGS_PER_TICK = 2000
# The kernel reports a closed socket from a work queue, a moment after the close.
_LAST_CLOSINGS_S = 0.03
_RECEIVED_FIN = (sockdiag.CLOSE_WAIT, sockdiag.LAST_ACK, sockdiag.CLOSING)
_IN_RECOVERY = 3  # tcpi_ca_state from which the sender is repairing losses
_MOST_ENDPOINTS = 10_000
_NO_BYTES = (
    "This kernel does not count a connection's bytes, so network and peer waits cannot be told"
    " apart. Linux 4.1 and later do."
)


@dataclass(eq=False, slots=True)
class _Flow:
    serial: int
    socket: Socket
    active_us: int
    holders: list[int] = field(default_factory=list)
    totals: tuple[int, ...] = (0,) * 7
    recent_bytes: float = 0  # halved at each dump
    min_rtt_us: int = 0  # kept only where the kernel does not
    joined_late: bool = False  # what it carried before its first sample is left out


@dataclass
class _Namespace:
    serial: int
    queries: socket.socket
    closings: socket.socket | None
    flows: dict[bytes, _Flow] = field(default_factory=dict)
    watched: list[_Flow] = field(default_factory=list)
    next_dump_us: float = 0
    strangers: dict[bytes, int] = field(default_factory=dict)  # inodes, by cookie
    # Whether a listening port, or an endpoint that was connected to, is the job's.
    our_ports: dict[str, bool] = field(default_factory=dict)
    our_remotes: dict[str, bool] = field(default_factory=dict)
    met: set[int] = field(default_factory=set)  # processes whose earlier sockets have been seen


class Flows(Sensor):
    name = "flows"

    def __init__(
        self,
        writer: Writer,
        tree: Tree,
        holdings: Holdings,
        closings: socket.socket | None,
        budget: Budget,
    ) -> None:
        super().__init__(writer)
        self._budget = budget
        self._scans = 0
        self._tree = tree
        self._holdings = holdings
        self._closings = closings
        self._namespaces: dict[str, _Namespace | None] = {}
        self._serials = 0
        self._ticks = 0
        self._churn_until_us = self._counted_us = 0
        self._counts: list[tuple[bytes, bytes]] = []

    def start(self) -> None:
        try:
            own = _Namespace(0, sockdiag.connect(), self._closings)
            sockdiag.dump(own.queries)
        except OSError as error:
            raise Unavailable(
                f"The kernel refused sock_diag ({error.strerror}), so network and peer waits"
                " cannot be told apart. Load the tcp_diag module, or leave the sandbox."
            ) from None
        self._namespaces[os.readlink("/proc/self/ns/net")] = own
        if not self._closings:
            self.report(
                "partial",
                "This kernel does not announce closed sockets, so short connections and the last"
                " bytes of others are missed. Linux 4.2 and later do.",
            )

    def tick(self, t_us: int) -> None:
        dump = self._ticks % _TICKS_PER_DUMP == 0 or t_us < self._churn_until_us
        self._ticks += 1
        if dump or t_us - self._counted_us >= _SOON_US:
            before, self._counts, self._counted_us = self._counts, _socket_counts(), t_us
            dump = dump or self._counts != before
        for namespace in filter(None, self._namespaces.values()):
            if dump and t_us >= namespace.next_dump_us:
                self._dump(t_us, namespace)
            else:
                watched = [flow.socket for flow in namespace.watched]
                for found in sockdiag.look_up(namespace.queries, watched):
                    if flow := namespace.flows.get(found.cookie):
                        self._sample(t_us, flow, found)
            self._collect_closings(t_us, namespace)

    def survey(self, t_us: int) -> None:
        for process in self._tree.processes.values():
            with contextlib.suppress(OSError):
                name = os.readlink(f"/proc/{process.pid}/ns/net")
                if name not in self._namespaces:
                    self._namespaces[name] = self._enter(process)
        if self._scans == self._holdings.scans:
            return
        self._scans = self._holdings.scans
        owners = self._owners()
        for namespace in filter(None, self._namespaces.values()):
            for flow in namespace.flows.values():
                self._record_holders(t_us, flow, owners)
            # A socket can be missed as it passes from a parent to a child that is not yet known.
            for cookie in [c for c, inode in namespace.strangers.items() if inode in owners]:
                self._forget_stranger(namespace, cookie)

    def finish(self, t_us: int) -> None:
        time.sleep(_LAST_CLOSINGS_S)
        self._ticks = 0
        for namespace in filter(None, self._namespaces.values()):
            namespace.next_dump_us = 0
        self.tick(t_us)
        # Thousands of sockets that close together are reported over a longer time.
        for namespace in filter(None, self._namespaces.values()):
            before = 0
            while len(namespace.flows) not in (0, before):
                before = len(namespace.flows)
                time.sleep(_LAST_CLOSINGS_S)
                self._collect_closings(t_us, namespace)

    def _enter(self, process: Process) -> _Namespace | None:
        if channels := sockdiag.connect_inside(process.pid):
            return _Namespace(len(self._namespaces), channels[0], (*channels, None)[1])
        self.report(
            "partial",
            "Part of the job is in a network namespace that we may not enter, so its flows are"
            " unseen. Put `mlprobe run` inside that namespace.",
        )
        return None

    def _owners(self) -> dict[int, list[int]]:
        owners: dict[int, list[int]] = {}
        for process, held in self._holdings.held.items():
            for inode in held.sockets if process.alive else ():
                owners.setdefault(inode, []).append(process.serial)
        return owners

    def _dump(self, t_us: int, namespace: _Namespace) -> None:
        sockets = sockdiag.dump(namespace.queries)
        known = self._holdings.tcp_sockets
        unclaimed = []
        for found in sockets:
            if flow := namespace.flows.get(found.cookie):
                self._sample(t_us, flow, found)
            # A socket has no inode until it is accepted, or once it is closed.
            if found.inode and found.inode not in known:
                unclaimed.append(found)
        if unclaimed or (self._ticks == 1 and self._tree.scope.joins_late):
            self._claim(t_us, namespace, unclaimed)
        if not namespace.closings or len(namespace.strangers) > 2 * len(sockets) + _MOST_ENDPOINTS:
            self._forget_closed(namespace, sockets)
        cores = _DUMPS_PART * self._budget.agent_cores(t_us)
        namespace.next_dump_us = t_us + len(sockets) * _SOCKET_CPU_S / cores * 1e6
        self._choose_watched(t_us, namespace)
        if self._tree.processes:  # that they have no connections is an answer too
            self.delivered()

    def _choose_watched(self, t_us: int, namespace: _Namespace) -> None:
        flows = sorted(namespace.flows.values(), key=lambda flow: -flow.recent_bytes)
        crowded = len(flows) > _MOST_WATCHED
        affordable = round(max(self._budget.tick_hz, 2) * _WATCHED_PER_HZ)
        namespace.watched = flows[: min(affordable, _MOST_WATCHED) if crowded else None]
        if sum(flow.active_us == t_us for flow in flows) > 2 * _MOST_WATCHED:
            self.report_lowered("all but the busiest flows were read less often")
        for flow in flows:
            flow.recent_bytes /= 2

    def _claim(self, t_us: int, namespace: _Namespace, sockets: list[Socket]) -> None:
        """Find out whose these sockets are, by looking through the job's descriptors."""
        self._tree.discover(t_us)
        for process in self._tree.processes.values():
            self._holdings.scan(t_us, process)
        owners = self._owners()
        # The sockets of a process that ran unrecorded are older than the recording, the first time.
        unmet = {p.serial for p in self._tree.processes.values() if p.before}
        unmet -= namespace.met
        namespace.met |= unmet
        # A socket that closed while we looked is nobody's, which does not make it a stranger's.
        unowned = [found for found in sockets if found.inode not in owners]
        foreign = {s.cookie for s in sockdiag.look_up(namespace.queries, unowned) if s.inode}
        for found in sockets:
            ours, listens = found.inode in owners, found.state == sockdiag.LISTEN
            if ours or listens or found.cookie in foreign:
                self._holdings.tcp_sockets[found.inode] = found.local if listens else ""
            if listens:
                namespace.our_ports[_port(found.local)] = ours
            elif ours:
                namespace.our_remotes[found.remote] = True
                late = not unmet.isdisjoint(owners[found.inode])
                flow = namespace.flows[found.cookie] = self._open(t_us, namespace, found, late)
                self._record_holders(t_us, flow, owners)
            elif found.cookie in foreign:
                namespace.our_remotes.setdefault(found.remote, False)
                namespace.strangers[found.cookie] = found.inode
        if len(namespace.our_remotes) > _MOST_ENDPOINTS:
            namespace.our_remotes.clear()

    def _forget_closed(self, namespace: _Namespace, sockets: list[Socket]) -> None:
        present = {found.cookie for found in sockets}
        for cookie in namespace.strangers.keys() - present:
            self._forget_stranger(namespace, cookie)
        for cookie in namespace.flows.keys() - present:
            del namespace.flows[cookie]

    def _forget_stranger(self, namespace: _Namespace, cookie: bytes) -> None:
        self._holdings.tcp_sockets.pop(namespace.strangers.pop(cookie), None)

    def _collect_closings(self, t_us: int, namespace: _Namespace) -> None:
        if not namespace.closings:
            return
        closed, dropped = sockdiag.closings(namespace.closings, _MOST_CLOSINGS_PER_TICK)
        if dropped:
            self.report(
                "partial",
                "Connections closed faster than they could be read, so some short ones are"
                " missing. Raise net.core.rmem_max.",
            )
        for found in closed:
            if flow := namespace.flows.pop(found.cookie, None):
                self._holdings.tcp_sockets.pop(flow.socket.inode, None)
                self._sample(t_us, flow, found)
            elif found.cookie in namespace.strangers:
                self._forget_stranger(namespace, found.cookie)
                continue
            elif _carried_data(found) and self._may_be_ours(namespace, found):
                self._open(t_us, namespace, found)
            else:
                continue
            self._churn_until_us = t_us + _CHURN_US

    @staticmethod
    def _may_be_ours(namespace: _Namespace, found: Socket) -> bool:
        """A closed socket has no owner any more, so its endpoints are all there is to go by."""
        accepted = namespace.our_ports.get(_port(found.local))
        return namespace.our_remotes.get(found.remote, True) if accepted is None else accepted

    def _open(self, t_us: int, namespace: _Namespace, found: Socket, late: bool = False) -> _Flow:
        flow = _Flow(self._serials, found, t_us, joined_late=late)
        self._serials += 1
        self.writer.add("flows", t_us, flow.serial, namespace.serial, found.local, found.remote)
        self._sample(t_us, flow, found)
        return flow

    def _record_holders(self, t_us: int, flow: _Flow, owners: dict[int, list[int]]) -> None:
        holders = sorted(owners.get(flow.socket.inode, ()))
        if holders and holders != flow.holders:
            flow.holders = holders
            self.writer.add("flow_holders", t_us, flow.serial, holders)

    def _sample(self, t_us: int, flow: _Flow, found: Socket) -> None:
        if not (info := found.info):
            if found.state == sockdiag.ESTABLISHED:
                raise Unavailable(_NO_BYTES)
            return
        if info.window_bytes == UNKNOWN:
            info = self._estimate_missing(flow, found, info)
        # Only `transmitted_bytes` (Linux 4.19) leaves out the SYN and the FIN.
        sent = info.transmitted_bytes - info.retransmitted_bytes
        if info.transmitted_bytes == UNKNOWN or (info.sent_segments and not info.transmitted_bytes):
            sent = info.acked_bytes
        totals = (
            *(sent, max(_received_bytes(found, info), flow.totals[1])),
            *(info.sent_segments, info.received_segments, info.retransmits),
            *(info.busy_us, info.window_limited_us + max(info.send_buffer_limited_us, 0)),
        )
        if flow.joined_late:
            self.writer.add("flow_pasts", t_us, flow.serial, *totals[:2])
            flow.totals, flow.joined_late = totals, False
        # An unanswered SYN or FIN counts as a segment, but nobody's data is on its way.
        open_for_data = found.state not in (sockdiag.CLOSED, sockdiag.SYN_SENT)
        unsent, unacked = (info.unsent_bytes, info.unacked_segments) if open_for_data else (0, 0)
        if totals == flow.totals and not unsent and not unacked:
            return
        self.writer.add(
            "flow_samples",
            *(t_us, flow.serial),
            *[
                UNKNOWN if now == UNKNOWN else now - before
                for now, before in zip(totals, flow.totals, strict=True)
            ],
            *(unsent, found.unread_bytes, unacked, info.window_bytes, info.segment_bytes),
            *(info.rtt_us, info.min_rtt_us, int(info.congestion_state >= _IN_RECOVERY)),
            *(info.since_sent_ms, info.since_received_ms, info.since_ack_ms),
        )
        flow.recent_bytes += sum(totals[:2]) - sum(flow.totals[:2])
        flow.totals, flow.active_us = totals, t_us

    def _estimate_missing(self, flow: _Flow, found: Socket, info: Info) -> Info:
        """Stand in for what a kernel before 4.6 lacks. Analysis copes without the later fields."""
        if info.acked_bytes == UNKNOWN:
            raise Unavailable(_NO_BYTES)
        if info.sent_segments != UNKNOWN:
            return info
        self.report(
            "partial",
            "This kernel does not count a connection's segments, so waits for small messages may"
            " read as waits for a peer. Linux 4.6 and later do.",
        )
        sent, received, sent_segments, received_segments, *_ = flow.totals
        size = max(info.segment_bytes, 1)
        flow.min_rtt_us = min(flow.min_rtt_us or info.rtt_us, info.rtt_us)
        return info._replace(
            unsent_bytes=max(found.queued_bytes - info.unacked_segments * size, 0),
            min_rtt_us=flow.min_rtt_us,
            sent_segments=sent_segments + math.ceil((info.acked_bytes - sent) / size),
            received_segments=received_segments
            + math.ceil((_received_bytes(found, info) - received) / size),
        )


def _socket_counts() -> list[tuple[bytes, bytes]]:
    """TCP sockets in use in our network namespace, and allocated in all of them."""
    with contextlib.suppress(OSError):  # sandboxed kernels have no such file
        return _COUNTS.findall(Path("/proc/net/sockstat").read_bytes())
    return []


def _received_bytes(found: Socket, info: Info) -> int:
    """The kernel counts a FIN as a byte."""
    return info.received_bytes - (found.state in (*_RECEIVED_FIN, sockdiag.CLOSED))


def _port(endpoint: str) -> str:
    return endpoint.rpartition(":")[2]


def _carried_data(found: Socket) -> bool:
    if found.info and found.info.sent_segments == UNKNOWN:  # a SYN and a FIN count as a byte each
        return max(found.info.acked_bytes, found.info.received_bytes) > 2
    return bool(found.info and (found.info.sent_segments or found.info.received_segments))

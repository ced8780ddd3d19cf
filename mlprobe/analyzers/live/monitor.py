"""Turns a run's folder into one snapshot after another."""

import math
import time
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from mlprobe.analyzers.live.rates import FlowRate, Rates
from mlprobe.analyzers.live.rolling import KEEP_S, Judged, RollingAnalysis
from mlprobe.analyzers.reduce.wire import address_of
from mlprobe.analyzers.summary import Summary
from mlprobe.analyzers.vocabulary import TEAM, Role
from mlprobe.recording.follow import RunFollower

# Agents append every one to four seconds, and a shared file system may be a few seconds behind.
SILENT_S = 6.0
# Nobody waits for a node that has been silent this long. NFS caches a file's length for up to 60 s.
_LOST_S = 90.0
# CPU seconds of analysis in one refresh. The first verdict is awaited, and so gets more.
_FIRST_BUDGET_S, _BUDGET_S = 1.0, 0.25
_MOST_FLOWS = 10


@dataclass
class Load:
    """What a node or one of its processes has been doing. Histories end with the latest second."""

    name: str
    activities: dict[Any, float]
    cores: list[float]
    bytes_per_s: list[float]
    culprit: bool


@dataclass
class NodeLoad(Load):
    processes: list[Load]
    ended: bool
    silent_s: float | None


@dataclass
class Snapshot:
    command: list[str] = field(default_factory=list)
    elapsed_s: float = 0.0
    nodes: list[NodeLoad] = field(default_factory=list)
    flows: list[FlowRate] = field(default_factory=list)
    judged: Judged | None = None
    # The tops of the scales that all sparklines share.
    peak_cores: float = 1.0
    peak_bytes_per_s: float = 1.0
    over: bool = False


class Monitor:
    def __init__(self, folder: Path, since: float = 0.0) -> None:
        self.follower = RunFollower(folder, KEEP_S, since)
        self._agents: dict[Path, Rates] = {}
        self._rolling = RollingAnalysis()
        self._began = time.monotonic()

    def refresh(self) -> Snapshot:
        tails = self.follower.tails()
        if not any(tail.path in self._agents for tail in tails):  # a new run
            self._rolling = RollingAnalysis()
        self._agents = {tail.path: self._agents.get(tail.path) or Rates(tail) for tail in tails}
        if not tails:
            return Snapshot()
        # Catching up on long recordings takes a while, in which the first would seem silent.
        for agent in [*self._agents.values()] * 2:
            agent.update()

        heard = [tail for tail in tails if not tail.closed and tail.quiet_s < SILENT_S]
        # Until we have watched it, a file's age comes from a clock that may not be ours.
        watched = time.monotonic() - self._began >= SILENT_S
        over = all(tail.closed or (watched and tail.quiet_s >= _LOST_S) for tail in tails)
        if over:  # the first call may only finish a round that was under way
            for _ in range(2):
                self._rolling.advance(tails, heard, math.inf)
        else:
            self._rolling.advance(
                tails, heard, _BUDGET_S if self._rolling.latest else _FIRST_BUDGET_S
            )

        hosts: dict[str, list[Rates]] = {}
        for agent in self._agents.values():
            hosts.setdefault(agent.tail.header.node, []).append(agent)
        judged = self._rolling.latest
        summary = judged.analysis.summary if judged else None
        nodes = [_node(name, agents, summary) for name, agents in hosts.items()]
        return Snapshot(
            command=tails[0].header.command,
            elapsed_s=max(t.ended_at for t in tails) - min(t.header.started_at for t in tails),
            nodes=nodes,
            flows=_busiest([self._agents[tail.path] for tail in (tails if over else heard)]),
            judged=judged,
            peak_cores=max([1.0, *(cores for node in nodes for cores in node.cores)]),
            peak_bytes_per_s=max([1.0, *(rate for node in nodes for rate in node.bytes_per_s)]),
            over=over,
        )


def _node(name: str, agents: list[Rates], summary: Summary | None) -> NodeLoad:
    culprit = (summary.verdict.node, summary.verdict.pid) if summary else (None, None)
    recorded = summary.processes if summary else []
    ended = all(agent.tail.closed for agent in agents)
    own = [p for p in recorded if p.node == name and p.role in TEAM]
    present = set().union(*(agent.pids() for agent in agents))
    processes = [
        Load(
            f"{p.role} {p.pid}" if p.rank is None else f"rank {p.rank}",
            p.activities,
            _added([agent.cores(p.pid) for agent in agents]),
            _added([agent.bytes_per_s(p.pid) for agent in agents]),
            culprit=culprit == (name, p.pid),
        )
        for p in own
        if ended or p.pid in present
    ]
    counted = [p.activities for p in [p for p in own if p.role is Role.WORKER] or own]
    quiet_s = max((agent.tail.quiet_s for agent in agents if not agent.tail.closed), default=0)
    return NodeLoad(
        name,
        {key: sum(one[key] for one in counted) / len(counted) for key in next(iter(counted), {})},
        _added([agent.cores() for agent in agents]),
        _added([agent.bytes_per_s() for agent in agents]),
        culprit[0] == name,
        processes,
        ended,
        quiet_s if quiet_s >= SILENT_S else None,
    )


def _added(histories: list[list[float]]) -> list[float]:
    backwards = zip_longest(*map(reversed, histories), fillvalue=0.0)
    return [sum(second) for second in backwards][::-1]


def _busiest(agents: list[Rates]) -> list[FlowRate]:
    """Each connection once, from the end that was met first."""
    connections: dict[tuple[str, ...], FlowRate] = {}
    for flow in (flow for agent in agents for flow in agent.flows()):
        scope = flow.node if address_of(flow.local) == address_of(flow.remote) else ""
        key = (scope, *sorted([flow.local, flow.remote]))
        first = connections.get(key)
        connections[key] = first._replace(peer_node=flow.node) if first else flow
    return sorted(
        connections.values(), key=lambda flow: -flow.sent_bytes_per_s - flow.received_bytes_per_s
    )[:_MOST_FLOWS]

"""One agent's latest seconds of CPU and traffic. These need no analysis, so they never lag."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple

from mlprobe.recording.tail import Chunk, Tail

HISTORY = 30
# A step's traffic comes in bursts, so a flow's rate is its mean over this many seconds.
_FLOW_BEATS = 5


class FlowRate(NamedTuple):
    node: str
    local: str
    remote: str
    sent_bytes_per_s: float
    received_bytes_per_s: float
    peer_node: str | None = None  # if that end is recorded


@dataclass
class _Beat:
    span_s: float
    # By pid, and for the whole job under `None`.
    cpu_s: Counter[int | None]
    moved_bytes: Counter[int | None]
    # By flow.
    sent_bytes: Counter[int]
    received_bytes: Counter[int]


class Rates:
    def __init__(self, tail: Tail) -> None:
        self.tail = tail
        self._beats: deque[_Beat] = deque(maxlen=HISTORY)
        self._last_us: int | None = None
        self._cpu_us: dict[int, int] = {}

    def update(self) -> None:
        fresh = self.tail.poll()
        if len(fresh) > HISTORY:
            fresh, self._last_us = fresh[-HISTORY - 1 :], None
        for chunk in fresh:
            self._add(chunk)

    def _add(self, chunk: Chunk) -> None:
        tail = self.tail
        before_us, self._cpu_us = (
            self._cpu_us,
            dict(tail.columns(chunk, "usage", "process", "cpu_us")),
        )
        last_us, self._last_us = self._last_us, chunk.t_us
        if last_us is None or chunk.t_us <= last_us:
            return
        beat = _Beat((chunk.t_us - last_us) / 1e6, Counter(), Counter(), Counter(), Counter())
        for process, cpu_us in self._cpu_us.items():
            for pid in {None, tail.field("processes", process, "pid")}:
                beat.cpu_s[pid] += (cpu_us - before_us.get(process, 0)) / 1e6  # type: ignore[assignment]
        figures = tail.columns(chunk, "flow_samples", "flow", "sent_bytes", "received_bytes")
        for flow, sent, received in figures:
            beat.sent_bytes[flow] += sent
            beat.received_bytes[flow] += received
        for flow, moved in (beat.sent_bytes + beat.received_bytes).items():
            # Forks inherit sockets that they never use.
            holders = tail.field("flow_holders", flow, "processes") or [-1]
            user = max(holders, key=lambda process: self._cpu_us.get(process, -1))
            for pid in {None, tail.field("processes", user, "pid")}:
                beat.moved_bytes[pid] += moved
        self._beats.append(beat)

    def cores(self, pid: int | None = None) -> list[float]:
        return [beat.cpu_s[pid] / beat.span_s for beat in self._beats]

    def bytes_per_s(self, pid: int | None = None) -> list[float]:
        return [beat.moved_bytes[pid] / beat.span_s for beat in self._beats]

    def pids(self) -> set[int]:
        """The processes that were there at the last look."""
        return {self.tail.field("processes", process, "pid") for process in self._cpu_us}

    def flows(self) -> list[FlowRate]:
        beats = list(self._beats)[-_FLOW_BEATS:]
        span_s = sum(beat.span_s for beat in beats)
        sent = sum((beat.sent_bytes for beat in beats), Counter[int]())
        received = sum((beat.received_bytes for beat in beats), Counter[int]())
        return [
            FlowRate(
                self.tail.header.node,
                self.tail.field("flows", flow, "local"),
                self.tail.field("flows", flow, "remote"),
                sent[flow] / span_s,
                received[flow] / span_s,
            )
            for flow in sent + received
            if flow in self.tail.named["flows"]
        ]

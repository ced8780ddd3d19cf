"""The ordinary analysis, of the latest minute, done in slices so as to spare the job's CPU."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.pipeline import analyze_nodes
from mlprobe.analyzers.reduce.node import reduce
from mlprobe.analyzers.summary import Analysis
from mlprobe.recording.tail import Tail

WINDOW_S = 60.0
# Stacks arrive in windows of up to 30 s. Time without them would be misjudged, so it waits.
_STACKS_LAG_S = 35.0
# Besides the window and the lag, this leaves time for a round over many nodes to reach the last.
KEEP_S = 180.0
_SHORTEST_S = 1.0
# After a round, the next waits until this many times the round's cost has passed.
_REST = 12


@dataclass
class Judged:
    analysis: Analysis
    # The stretch that it describes, from the start of the run.
    start_s: float
    end_s: float


class RollingAnalysis:
    def __init__(self) -> None:
        self.latest: Judged | None = None
        self._round: Iterator[None] | None = None
        self._judged_until = 0.0
        self._cost_s = 0.0
        self._began = 0.0

    def advance(self, tails: list[Tail], heard: list[Tail], budget_s: float) -> None:
        """Work for about `budget_s`. `heard` are the tails that are still growing."""
        if not self._round:
            end = _horizon(heard) if heard else max(tail.ended_at for tail in tails)
            rested = time.monotonic() - self._began >= _REST * self._cost_s
            if end <= self._judged_until or (heard and not rested):
                return
            self._judged_until, self._cost_s, self._began = end, 0.0, time.monotonic()
            self._round = self._analyze(tails, end)
        started_s = time.thread_time()
        steps, self._round = self._round, None
        for _ in steps:
            if time.thread_time() - started_s >= budget_s:
                self._round = steps
                break
        self._cost_s += time.thread_time() - started_s

    def _analyze(self, tails: list[Tail], end: float) -> Iterator[None]:
        origin = min(tail.header.started_at for tail in tails)
        start = max(end - WINDOW_S, origin)
        grid = Grid(start, end - start)
        nodes = []
        for tail in tails:
            first, last = max(start, tail.header.started_at), min(end, tail.ended_at)
            if last - first >= _SHORTEST_S or (tail.closed and last > first):
                edges_us = (round((edge - tail.header.started_at) * 1e6) for edge in (first, last))
                nodes.append(reduce(tail.cut(*edges_us), grid))
                yield
        if nodes:
            self.latest = Judged(analyze_nodes(nodes, grid), start - origin, end - origin)


def _horizon(heard: list[Tail]) -> float:
    """The Unix time up to which everything that is coming has come."""
    newest = max(tail.ended_at for tail in heard)
    arrived = [
        tail.header.started_at + until_us / 1e6
        for tail in heard
        for until_us in (tail.end_us, *tail.stacks_until_us.values())
    ]
    return min(moment for moment in arrived if moment >= newest - _STACKS_LAG_S)

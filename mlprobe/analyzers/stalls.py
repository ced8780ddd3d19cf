"""Times when training stood still. Ticks find them, since a long run's bins are far too wide."""

import math
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlprobe.analyzers.clock import Clock
from mlprobe.analyzers.model import Lull, Process
from mlprobe.analyzers.platforms.rules import Kind
from mlprobe.analyzers.vocabulary import EXCHANGES

# Heartbeats and timers stay under this much of a core.
STILL_CORES = 0.05
_SHORTEST_LULL_S, _SHORTEST_STALL_S = 0.5, 2.0
# Lulls of about one length that fill more of training than this are how the job runs.
_USUAL_SHARE = 0.25
_MOST_STALLS = 20


def add_lulls(
    process: Process, still: NDArray[np.bool_], alive: NDArray[Any], clock: Clock
) -> None:
    """`still` and `alive` are for each tick. A lull that the process did not outlive is not one."""
    edges = np.flatnonzero(np.diff(still & alive, prepend=False, append=False)).reshape(-1, 2)
    starts_s = (clock.ticks_s - clock.tick_spans_s)[edges[:, 0]]
    ends_s = clock.ticks_s[edges[:, 1] - 1]
    resumed = np.append(alive, False)[edges[:, 1]]
    long = resumed & (ends_s - starts_s >= _SHORTEST_LULL_S)
    sampled_s = process.samples.start_s.to_numpy()
    order = np.argsort(sampled_s)
    for start_s, end_s in zip(starts_s[long], ends_s[long], strict=True):
        process.lull_time[_size(end_s - start_s)] += end_s - start_s
        if end_s - start_s >= _SHORTEST_STALL_S:
            before = np.searchsorted(sampled_s, (start_s + end_s) / 2, sorter=order)
            seen = before and not process.jvm  # Flight Recorder samples only threads that run
            stack = (
                process.stacks[process.samples["stack"].iloc[order[before - 1]]] if seen else None
            )
            process.lulls.append(Lull(start_s, end_s, stack))


def _size(length_s: float) -> int:
    return math.floor(math.log2(length_s))


def stall_rows(ready_s: dict[Process, float], end_s: float) -> list[dict[str, Any]]:
    """The longest unusual lulls that half the workers shared. `ready_s` has when each began."""
    lulls = sorted(
        (
            (lull, worker)
            for worker, start_s in ready_s.items()
            for lull in worker.lulls
            if start_s <= lull.start_s < end_s
            and _time_in_lulls_like(lull, worker.lull_time) <= _USUAL_SHARE * (end_s - start_s)
        ),
        key=lambda found: found[0].start_s,
    )
    groups: list[list[tuple[Lull, Process]]] = []
    for lull, worker in lulls:
        if groups and lull.start_s < groups[-1][0][0].end_s:
            groups[-1].append((lull, worker))
        else:
            groups.append([(lull, worker)])
    rows = [_row(group) for group in groups if 2 * len(group) >= len(ready_s)]
    return sorted(rows, key=lambda row: -row["duration_s"])[:_MOST_STALLS]


def _time_in_lulls_like(lull: Lull, time: Counter[int]) -> float:
    least = _size(lull.end_s - lull.start_s) - 1
    return sum(seconds for size, seconds in time.items() if size >= least)


def _row(group: list[tuple[Lull, Process]]) -> dict[str, Any]:
    """A worker that was not in an exchange is the one that the others were waiting for."""

    def waits(found: tuple[Lull, Process]) -> tuple[bool, bool]:
        label = found[0].stack and found[0].stack.label
        return (
            not label or label.activity in EXCHANGES,
            not label or label.kind is Kind.MAY_EXCHANGE,
        )

    lull, worker = min(group, key=waits)
    frame = lull.stack and (lull.stack.site or lull.stack.frames)[-1]
    return {
        "start_s": round(float(lull.start_s), 3),
        "duration_s": round(float(lull.end_s - lull.start_s), 3),
        "node": worker.node,
        "pid": worker.pid,
        "at": f"{frame.file.rpartition('/')[2]}:{frame.line}" if frame else None,
    }

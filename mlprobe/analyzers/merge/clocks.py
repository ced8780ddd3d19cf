"""How far the nodes' clocks are apart, from the flows that two of them both saw.

A byte is sent before it arrives, and arrives before it is acknowledged. Each sample of a flow thus
bounds the difference from one side, with nothing assumed about the network's delay.
"""

import heapq
import statistics
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlprobe.analyzers.reduce import wire
from mlprobe.analyzers.summary import ClockOffset, Sensor
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.reader import read_tables

# The first samples are enough: recordings count on a clock that never steps.
_MOST_CELLS = 200_000
# One end may count a FIN that the other does not.
_SLACK_BYTES = 2


class End(NamedTuple):
    """One end of a flow. Each sample was read between `after` and `before`, in Unix time."""

    after: NDArray[np.float64]
    before: NDArray[np.float64]
    sent: NDArray[np.int64]
    acknowledged: NDArray[np.int64]  # at least
    received: NDArray[np.int64]


Ends = dict[tuple[str, str], End]


def flow_ends(path: Path) -> Ends:
    """By local and remote endpoint, for the flows that leave the node."""
    file = ChunkFile(path)
    early = read_tables(file, {"ticks", "flows", "flow_pasts", "flow_samples"}, _MOST_CELLS)
    samples, origin = early["flow_samples"], file.header.started_at
    ticks_us = np.append(early["ticks"].t_us, np.inf)
    pasts = {row.flow: row for row in early["flow_pasts"].itertuples()}
    rows_of = samples.groupby("flow").indices
    columns = {name: samples[name].to_numpy() for name in samples}
    ends: Ends = {}
    flows = early["flows"].drop_duplicates(["local", "remote"])
    for flow, local, remote in flows[["flow", "local", "remote"]].to_numpy():
        if flow not in rows_of or wire.is_loopback(local, remote, file.header.addresses):
            continue
        own = {name: column[rows_of[flow]] for name, column in columns.items()}
        sent, received = (
            own[name].cumsum() + getattr(pasts.get(flow), name, 0)
            for name in ("sent_bytes", "received_bytes")
        )
        ends[local, remote] = End(
            after=origin + own["t_us"] / 1e6,
            before=origin + ticks_us[np.searchsorted(ticks_us, own["t_us"], "right")] / 1e6,
            sent=sent,
            acknowledged=sent - own["unacked_segments"] * own["segment_bytes"],
            received=received,
        )
    return ends


def _most_ahead(one: End, other: End) -> float:
    """The most by which the second end's clock can be ahead of the first's."""
    most = np.inf
    for short, reached in ((one.sent, other.received), (one.received, other.acknowledged)):
        # The first's last sample that fell short of a count came before the second saw that count.
        index = np.searchsorted(short, reached - _SLACK_BYTES) - 1
        gaps = other.before[index >= 0] - one.after[index[index >= 0]]
        most = min(most, gaps.min(initial=np.inf))
    return float(most)


def offsets(nodes: list[tuple[str, Ends]]) -> list[ClockOffset]:
    """For each node, against the middle one of the clocks that it is tied to."""
    seen = {key: (node, end) for node, ends in nodes for key, end in ends.items()}
    bounds: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for (local, remote), (node, end) in seen.items():
        peer, its_end = seen.get((remote, local), (node, end))
        if peer != node:
            bounds[node][peer] = min(bounds[node].get(peer, np.inf), _most_ahead(end, its_end))

    groups: list[dict[str, tuple[float, float]]] = []
    reached: set[str] = set()
    for node, _ in nodes:
        if node not in reached:
            groups.append(_tied_to(node, bounds))
            reached.update(groups[-1])
    largest = max(groups, key=len)
    result = []
    for group in groups:
        middle = statistics.median_low(abs(ahead_s) for ahead_s, _ in group.values())
        middle = next(ahead_s for ahead_s, _ in group.values() if abs(ahead_s) == middle)
        for node, (ahead_s, error_s) in group.items():
            tied = group is largest and len(group) > 1
            known_s = round(error_s, 3) if tied else None
            result.append(ClockOffset(node, round(ahead_s - middle, 3), known_s))
    return result


def _tied_to(first: str, bounds: dict[str, dict[str, float]]) -> dict[str, tuple[float, float]]:
    """Each node's lead over the first and its error, along the path that makes the error least."""
    found: dict[str, tuple[float, float]] = {}
    queue = [(0.0, 0.0, first)]
    while queue:
        error_s, ahead_s, node = heapq.heappop(queue)
        if node in found:
            continue
        found[node] = (ahead_s, error_s)
        for peer, high in bounds.get(node, {}).items():
            low = -bounds[peer][node]
            if peer not in found and -np.inf < low <= high < np.inf:
                # Clocks that may well agree are left alone.
                step = 0.0 if low <= 0 <= high else (low + high) / 2
                heapq.heappush(
                    queue, (error_s + max(high - step, step - low), ahead_s + step, peer)
                )
    return found


def clock_sensors(clocks: list[ClockOffset]) -> list[Sensor]:
    """One row for the clocks that are tied together, and one for each that is not."""
    untied = "No flow ties this node's clock to the others', so it is taken as it reads."
    rows = [Sensor(one.node, "clock", "partial", untied) for one in clocks if one.error_s is None]
    if errors := [one.error_s for one in clocks if one.error_s is not None]:
        far = max(clocks, key=lambda one: abs(one.ahead_s))
        way = "ahead" if far.ahead_s > 0 else "behind"
        aligned = f"Clocks line up to within {max(errors):.2f} s."
        if far.ahead_s:
            aligned = f"{far.node} was {abs(far.ahead_s):.2f} s {way}, and was moved. {aligned}"
        rows.insert(0, Sensor(far.node, "clock", "ok", aligned))
    return rows

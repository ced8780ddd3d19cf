"""Samples a trace as a stack profiler would: what ran at a moment, and what had launched it."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlprobe.analyzers.traces.events import Events, Mask
from mlprobe.analyzers.traces.intervals import Intervals, Times
from mlprobe.analyzers.vocabulary import TracePart as Part
from mlprobe.importers.traces.kinds import ON_GPU, EventKind

# The parts' times are exact, and looks only divide each among its call paths. With this many over
# a whole trace, a path's share is within about a point.
_LOOKS, _FEWEST_LOOKS = 2000, 40
_CALLS_TO_GPU = (EventKind.LAUNCH, EventKind.COPY_CALL)
# The events that a part's time is spent in, where those are not the host's own.
_RUNNING = {
    Part.KERNELS: (EventKind.KERNEL, EventKind.COPY),
    Part.COLLECTIVES: (EventKind.COLLECTIVE_KERNEL, EventKind.COLLECTIVE),
    Part.COPIES: (EventKind.COPY,),
}
Rows = NDArray[np.intp]


class Look(NamedTuple):
    part: Part
    moment_s: float
    seconds: float  # that it stands for


class CallPath(NamedTuple):
    part: Part
    events: tuple[tuple[EventKind, str], ...]  # by kind and name, outermost first
    # Of a collective.
    operation: str | None = None
    element_bytes: int | None = None


def looks_at(times: dict[Part, Intervals], traced_s: float) -> list[Look]:
    looks = []
    for part, time in times.items():
        if length_s := time.length:
            count = max(round(_LOOKS * length_s / traced_s), _FEWEST_LOOKS)
            looks += [
                Look(part, moment_s, length_s / count) for moment_s in time.moments(count).tolist()
            ]
    return looks


def paths_at(
    looks: list[Look],
    events: Events,
    correlation: NDArray[np.uint32],
    host: Mask,
    gpu: Mask,
    collectives: pd.DataFrame,
) -> Counter[CallPath]:
    """`host` and `gpu` are a worker's labels, and its `collectives` are indexed by their event."""
    moments = np.array([look.moment_s for look in looks])
    beside = events.rows_at(moments, gpu | events.labelled(EventKind.COLLECTIVE))
    running = [
        _latest(events, rows, _RUNNING.get(look.part, ()))
        for look, rows in zip(looks, beside, strict=True)
    ]
    called_s = _called_s(events, correlation, running)
    moments = np.array([called_s.get(row, at) for row, at in zip(running, moments, strict=True)])
    stacks = [_of_one_caller(events, rows) for rows in events.rows_at(moments, host)]

    # A copy's call may return long after the copy, whose name says which way it went.
    copy_calls = [_latest(events, rows, (EventKind.COPY_CALL,)) for rows in stacks]
    copies = _linked(events, correlation, copy_calls, ON_GPU)
    seconds: defaultdict[tuple[Part, tuple[int, ...], int | None], float] = defaultdict(float)
    for look, rows, row, copy_call in zip(looks, stacks, running, copy_calls, strict=True):
        if row is None and look.part is Part.COPIES:
            row = copies.get(copy_call)
        seconds[look.part, tuple(events.label[rows].tolist()), row] += look.seconds

    paths: Counter[CallPath] = Counter()
    for (part, labels, row), time_s in seconds.items():
        if row is not None:
            labels += (events.label[row],)
        path = CallPath(part, tuple(events.labels[number][:2] for number in labels))
        if row is not None and part is Part.COLLECTIVES:
            element_bytes = collectives.element_bytes[row]
            path = path._replace(
                operation=collectives.operation[row],
                element_bytes=None if pd.isna(element_bytes) else int(element_bytes),
            )
        paths.update({path: time_s})
    return paths


def _latest(events: Events, rows: Rows, kinds: tuple[EventKind, ...]) -> int | None:
    """The last to begin of those of the first kind that there is any of."""
    latest = dict(zip(events.kinds[events.label[rows]].tolist(), rows.tolist(), strict=True))
    return next((latest[kind] for kind in kinds if kind in latest), None)


def _linked(
    events: Events,
    correlation: NDArray[np.uint32],
    rows: list[int | None],
    kinds: tuple[EventKind, ...],
) -> dict[int | None, int]:
    """For each of these events, the one of those kinds that has its correlation number."""
    numbers = {row: correlation[row] for row in rows if row is not None and correlation[row]}
    if not numbers:
        return {}
    others = np.flatnonzero(events.labelled(*kinds)[events.label])
    others = others[pd.Series(correlation[others]).isin(set(numbers.values())).to_numpy()]
    by_number = dict(zip(correlation[others], others.tolist(), strict=True))
    return {row: by_number[number] for row, number in numbers.items() if number in by_number}


def _called_s(
    events: Events, correlation: NDArray[np.uint32], running: list[int | None]
) -> dict[int | None, float]:
    """When the host asked for each. It is NaN where that was before the trace began."""
    launches = _linked(events, correlation, running, _CALLS_TO_GPU)
    calls = events.of(EventKind.COLLECTIVE_CALL)
    calls_s = np.sort((calls.starts + calls.ends) / 2)
    called_s: dict[int | None, float] = {}
    for row in {row for row in running if row is not None}:
        if row in launches:
            called_s[row] = (events.starts[launches[row]] + events.ends[launches[row]]) / 2
        elif events.kinds[events.label[row]] == EventKind.COLLECTIVE:
            called_s[row] = _nearest(calls_s, events.starts[row])  # gloo's are not numbered
        else:
            called_s[row] = np.nan
    return called_s


def _nearest(among: Times, moment_s: float) -> float:
    after = np.searchsorted(among, moment_s)
    around = among[max(after - 1, 0) : after + 1]
    return float(min(around, key=lambda other_s: abs(other_s - moment_s), default=moment_s))


def _of_one_caller(events: Events, rows: Rows) -> Rows:
    """The loop's thread, and the one that works for it, as autograd's does."""
    if len(rows) < 3:
        return rows
    threads = events.threads[events.label[rows]]
    return rows[(threads == threads[0]) | (threads == threads[-1])]

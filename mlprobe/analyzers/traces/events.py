"""Questions to a trace's events: when, on which thread, and inside what."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from mlprobe.analyzers.traces.intervals import Intervals, Times, covering
from mlprobe.importers.traces.kinds import ON_GPU, EventKind
from mlprobe.importers.traces.trace import Label, Trace

Mask = NDArray[np.bool_]
# The arithmetic takes several times its events' memory, so a long trace goes in stretches.
_STRETCH_EVENTS = 500_000


@dataclass(frozen=True)
class Events:
    labels: list[Label]
    # Of each label: its kind, and a number for its thread or stream.
    kinds: NDArray[np.int8]
    threads: NDArray[np.intp]
    # Of each event.
    label: NDArray[np.uint32]
    starts: Times
    ends: Times

    def __len__(self) -> int:
        return len(self.label)

    def labelled(self, *kinds: EventKind) -> Mask:
        return np.isin(self.kinds, kinds)

    def having(self, labels: Mask) -> "Events":
        return self.rows(labels[self.label])

    def of(self, *kinds: EventKind) -> "Events":
        return self.having(self.labelled(*kinds))

    def rows(self, rows: Mask | NDArray[np.intp]) -> "Events":
        columns = self.label[rows], self.starts[rows], self.ends[rows]
        return Events(self.labels, self.kinds, self.threads, *columns)

    def time(self) -> Intervals:
        return covering(self.starts, self.ends)

    def extent(self, labels: Mask) -> tuple[float, float]:
        """From the first of these to the last, without copying them. Backwards if there is none."""
        rows = labels[self.label]
        return (
            float(self.starts.min(where=rows, initial=np.inf)),
            float(self.ends.max(where=rows, initial=-np.inf)),
        )

    def totals(self) -> tuple[Times, Times]:
        """For each label, how many events it has and how long they took."""
        counts, seconds = np.zeros((2, len(self.labels)))
        for first in range(0, len(self), _STRETCH_EVENTS):
            rows = slice(first, first + _STRETCH_EVENTS)
            lengths = self.ends[rows] - self.starts[rows]
            counts += np.bincount(self.label[rows], minlength=len(counts))
            seconds += np.bincount(self.label[rows], lengths, len(counts))
        return counts, seconds

    def stretches(self) -> Iterator[tuple[Intervals, "Events"]]:
        """All of time in pieces, each with the events that reach into it."""
        count = len(self) // _STRETCH_EVENTS + 1
        sample = self.starts[:: len(self) // 10_000 + 1]
        edges = np.unique(np.quantile(sample, np.arange(1, count) / count))
        for start, end in pairwise([-np.inf, *edges, np.inf]):
            yield covering([start], [end]), self.rows((self.starts < end) & (self.ends >= start))

    def own_seconds(self, during: Intervals) -> Times:
        """For each label, its events' time less that of the events inside them."""
        seconds = np.zeros(len(self.labels))
        threads = self.threads[self.label]
        for thread in np.unique(threads):
            own = self.rows((threads == thread) & (self.starts < self.ends))
            own = own.rows(np.lexsort((-own.ends, own.starts)))
            left = during.within(own.starts, own.ends)
            depths = np.arange(len(own)) - np.searchsorted(np.sort(own.ends), own.starts, "right")
            order = np.argsort(depths, kind="stable")
            levels = np.split(order, np.flatnonzero(np.diff(depths[order])) + 1)
            for outer, inner in pairwise(levels):
                parents = outer[np.searchsorted(outer, inner) - 1]
                ends = np.minimum(own.ends[inner], own.ends[parents])
                np.subtract.at(left, parents, during.within(own.starts[inner], ends).clip(0))
            seconds += np.bincount(own.label, left.clip(0), len(seconds))
        return seconds

    def rows_at(self, moments: Times, labels: Mask) -> list[NDArray[np.intp]]:
        """For each moment, the events with these labels that are under way, outermost first."""
        order = np.argsort(moments)
        in_order, found_rows, found_moments = moments[order], [], []
        for first in range(0, len(self), _STRETCH_EVENTS):
            rows = first + np.flatnonzero(labels[self.label[first : first + _STRETCH_EVENTS]])
            since = np.searchsorted(in_order, self.starts[rows])
            counts = np.searchsorted(in_order, self.ends[rows]) - since
            # An event gives a pair for each moment that it covers.
            within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
            found_rows.append(np.repeat(rows, counts))
            found_moments.append(order[np.repeat(since, counts) + within])
        rows, at = np.concatenate(found_rows), np.concatenate(found_moments)
        rows = rows[np.lexsort((-self.ends[rows], self.starts[rows], at))]
        return np.split(rows, np.bincount(at, minlength=len(moments)).cumsum())[:-1]


def events_of(trace: Trace) -> Events:
    numbers: dict[object, int] = {}
    # Early versions write a thread's id now as a number, and now as text.
    rows = [(label.kind in ON_GPU, str(label.pid), str(label.tid)) for label in trace.labels]
    threads = np.array([numbers.setdefault(row, len(numbers)) for row in rows])
    kinds = np.array([label.kind for label in trace.labels], np.int8)
    return Events(trace.labels, kinds, threads, trace.label, trace.start_s, trace.end_s)

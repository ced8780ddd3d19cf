"""Gives each moment of a worker to one part: its work, or what kept it from working."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from mlprobe.analyzers.traces.events import Events
from mlprobe.analyzers.traces.intervals import NEVER, Intervals, covering
from mlprobe.analyzers.vocabulary import TracePart as Part
from mlprobe.importers.traces.kinds import OPERATORS, EventKind, crosses_to_host

# Python takes microseconds from one operator to the next, and so does an operator that only
# launches a kernel. What takes this long is something else.
_LONG_S = 0.005
_CALLS = (
    EventKind.LAUNCH,
    EventKind.SYNC,
    EventKind.COPY_CALL,
    EventKind.COLLECTIVE_CALL,
    EventKind.ENQUEUE,
)
# For each part, the moments at which its code is to be found.
When = dict[Part, Intervals]


@dataclass
class Split:
    """That of a long trace is the sum over its stretches."""

    seconds: Counter[Part] = field(default_factory=Counter)
    exposed: Intervals = NEVER  # in a collective, with no work beside it
    fetching: Intervals = NEVER

    def __add__(self, other: "Split") -> "Split":
        return Split(
            self.seconds + other.seconds,
            self.exposed | other.exposed,
            self.fetching | other.fetching,
        )

    def shifted(self, by_s: float) -> "Split":
        return Split(self.seconds, self.exposed.shifted(by_s), self.fetching.shifted(by_s))


def on_gpu(window: Intervals, gpu: Events, host: Events, gloo: Intervals) -> tuple[Split, When]:
    """`host` has the threads that drive the loop."""
    crosses = np.array([crosses_to_host(label.name) for label in gpu.labels])
    copies = gpu.labelled(EventKind.COPY) & crosses
    work = gpu.having(~copies).of(EventKind.KERNEL, EventKind.COPY).time()
    collectives, fetching = (
        gpu.of(EventKind.COLLECTIVE_KERNEL).time(),
        host.of(EventKind.INPUT).time(),
    )
    operators = host.of(EventKind.TENSOR_OPERATOR)
    slow = operators.rows(operators.ends - operators.starts > _LONG_S).time()
    claims = [
        (Part.KERNELS, gpu.of(EventKind.KERNEL).time()),
        (Part.COLLECTIVES, collectives),
        (Part.KERNELS, work),
        (Part.INPUT, fetching),
        (Part.COPIES, gpu.having(copies).time() | host.of(EventKind.COPY_CALL).time()),
        (Part.COLLECTIVES, gloo),
        (Part.SYNC, host.of(EventKind.SYNC).time()),
        (Part.LAUNCHES, host.of(EventKind.LAUNCH).time()),
        (Part.OPERATORS, slow | host.of(EventKind.COMPILATION).time()),
        *_outside_operators(window, host),
        (Part.LAUNCHES, window),
    ]
    times = _first_come(window, claims)
    blocked = host.of(EventKind.SYNC, EventKind.COPY_CALL).time()
    split = _split(times)
    # A host that waits for the GPU loses its lead, and the GPU then idles while it catches up.
    # That much of the idling that follows is the wait's doing.
    lead_s = (work | collectives).within(blocked.starts, blocked.ends)
    gaps = times[Part.LAUNCHES]
    so_far = gaps.before(blocked.ends)
    caused_s = covering(so_far, np.minimum(so_far + lead_s, gaps.length)).length
    split.seconds.update({Part.SYNC: caused_s, Part.LAUNCHES: -caused_s})
    return split, times | {Part.SYNC: times[Part.SYNC] | (blocked & window)}


def on_cpu(window: Intervals, host: Events, collectives: Events) -> tuple[Split, When]:
    operators = host.of(*OPERATORS)
    # An operator that has a whole collective inside it is waiting for that, unless it is one of
    # ATen's, which never do.
    order = np.argsort(collectives.starts)
    soonest_end = np.r_[np.minimum.accumulate(collectives.ends[order][::-1])[::-1], np.inf]
    waits = soonest_end[np.searchsorted(collectives.starts[order], operators.starts)]
    work = operators.rows(waits > operators.ends).time() | host.of(EventKind.TENSOR_OPERATOR).time()
    claims = [
        (Part.INPUT, host.of(EventKind.INPUT).time()),
        (Part.OPERATORS, work - host.of(EventKind.COLLECTIVE_CALL).time()),
        (Part.COLLECTIVES, collectives.time()),
        (Part.OPERATORS, host.of(EventKind.COMPILATION).time()),
        *_outside_operators(window - collectives.time(), host),
        (Part.OPERATORS, operators.time()),
        (Part.PYTHON, window),
    ]
    times = _first_come(window, claims)
    return _split(times), times


def _outside_operators(window: Intervals, host: Events) -> list[tuple[Part, Intervals]]:
    unseen = window - host.of(*OPERATORS, *_CALLS, EventKind.INPUT, EventKind.SLEEP).time()
    return [
        (Part.SLEEP, host.of(EventKind.SLEEP).time()),
        (Part.UNSEEN, unseen.longer_than(_LONG_S)),
    ]


def _first_come(left: Intervals, claims: list[tuple[Part, Intervals]]) -> dict[Part, Intervals]:
    times = dict.fromkeys(Part, NEVER)
    for part, claim in claims:
        times[part] |= left & claim
        left -= claim
    return times


def _split(times: When) -> Split:
    split = Split(exposed=times[Part.COLLECTIVES], fetching=times[Part.INPUT])
    split.seconds.update({part: time.length for part, time in times.items()})
    return split

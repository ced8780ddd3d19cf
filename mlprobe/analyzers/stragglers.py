"""Tells a worker that is slower than its equals from a stage that has more to do."""

from collections import Counter
from typing import NamedTuple

from mlprobe.analyzers import roles
from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.model import Process
from mlprobe.analyzers.platforms.rules import Kind
from mlprobe.analyzers.waits import Cause, Causes, own_time

# Equal ranks on a busy machine wait for each other by up to about a tenth of the time.
_WAITING = 0.2
# With no one culprit, the evidence is thinner, so it takes more.
_WAITING_IN_TURN = 0.3
# The part of all such waiting that one worker must cause to be named.
_ALONE = 0.7
# Saving, and unpacking what was gathered, are one rank's duty rather than its slowness.
_OWN_PACE = ("compute", "input", "idle", "gc", "unknown")
# In a pipeline the slow stage waits for about as long as the other works.
_TAKES_TURNS = 0.6
_LOPSIDED_TRAFFIC = 4
_AS_BUSY = 0.7
_LOCKSTEP_KINDS = (Kind.COLLECTIVE, Kind.MAY_EXCHANGE, Kind.DELEGATES)


class Straggling(NamedTuple):
    culprit: Process | None  # None if it is a different worker each step
    waiting: float  # the share of their time that the others wait
    causes: Counter[Cause]


def find_straggling(causes: Causes, counted: dict[Process, Series]) -> Straggling | None:
    workers = [p for p in counted if p.role == "worker" and not p.hints["pool_worker"]]
    if len(workers) < 2:
        return None
    time = {worker: float((worker.alive * counted[worker]).sum()) for worker in workers}
    slow = _at_own_pace(causes.where(via="slower"), workers)
    blame: Counter[Process | None] = Counter()
    for cause, seconds in slow.items():
        blame[cause.process] += seconds
    for culprit, seconds in blame.most_common(1):
        assert culprit
        others = [worker for worker in workers if worker is not culprit]
        waiting = float(ratio(seconds, sum(time[worker] for worker in others)))
        if waiting >= _WAITING and seconds >= _ALONE * blame.total():
            waiter = max(others, key=lambda w: _share(w, counted, peer=True))
            if not _are_equals(waiter, culprit, counted) or _loaders_as_busy(waiter, culprit):
                return None
            its_own = Counter({c: s for c, s in slow.items() if c.process is culprit})
            return Straggling(culprit, waiting, its_own)

    in_turn = slow + _at_own_pace(causes.where(via="turn"), workers)
    # Ranks that outnumber the cores take turns too, and that is a matter of CPU.
    in_turn = Counter({c: s for c, s in in_turn.items() if c.resource != "cpu_queue"})
    waiting = float(ratio(in_turn.total(), sum(time.values())))
    if waiting >= _WAITING_IN_TURN and all(map(_in_lockstep, workers)):
        return Straggling(None, waiting, in_turn)
    return None


def _at_own_pace(causes: Counter[Cause], workers: list[Process]) -> Counter[Cause]:
    members = set(workers)
    return Counter(
        {
            cause: seconds
            for cause, seconds in causes.items()
            if cause.process in members
            and cause.activity in _OWN_PACE
            and cause.resource != "network"
        }
    )


def _share(worker: Process, counted: dict[Process, Series], peer: bool) -> float:
    """Of waiting for peers or, if not `peer`, of going at its own pace."""
    seconds = worker.time(
        lambda c: (
            c.resource == "peer" and c.activity != "input" if peer else c.activity in _OWN_PACE
        )
    )
    return float(ratio((seconds * counted[worker]).sum(), (worker.alive * counted[worker]).sum()))


def _in_lockstep(worker: Process) -> bool:
    """Whether it waits in calls that every rank makes."""
    exchanging = {
        label: times["parameter_exchange"] + times["shuffle"]
        for label, times in worker.label_activities.items()
    }
    together = sum(s for label, s in exchanging.items() if label.kind in _LOCKSTEP_KINDS)
    return together > 0.5 * sum(exchanging.values())


def _loaders_as_busy(waiter: Process, culprit: Process) -> bool:
    """Where all loaders are flat out, the slightly faster ones get ahead, and their workers wait in
    the collective instead. Curing the slowest would gain next to nothing."""
    waiters, culprits = (
        max((roles.share(p, own_time(p)) for p in worker.children if p.role == "loader"), default=0)
        for worker in (waiter, culprit)
    )
    return waiters > _AS_BUSY * max(culprits, _AS_BUSY)


def _are_equals(waiter: Process, culprit: Process, counted: dict[Process, Series]) -> bool:
    if _in_lockstep(waiter):
        return True
    sent = sorted(roles.share(worker, worker.series["sent_bytes"]) for worker in (waiter, culprit))
    working = _share(waiter, counted, peer=False)
    takes_turns = _share(culprit, counted, peer=True) > max(_TAKES_TURNS * working, 0.05)
    one_way = sent[1] > _LOPSIDED_TRAFFIC * sent[0]
    # A waiter that hardly works has too few samples to compare.
    same_code = roles.runs_code_of(waiter, culprit) or (
        working < 0.03 and waiter.command == culprit.command
    )
    return same_code and not takes_turns and not one_way

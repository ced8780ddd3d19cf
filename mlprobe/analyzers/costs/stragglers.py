"""Tells a worker that is slower than its equals from a stage that has more to do."""

from collections import Counter
from typing import NamedTuple

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.attribute.causes import Cause, Via, totals
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.platforms.rules import FrameKind
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.training_thread import NEGLIGIBLE_SHARE
from mlprobe.analyzers.vocabulary import EXCHANGES, ON_CPU, Activity, Resource, Role

# Equal ranks on a busy machine wait for each other by up to this much of the time.
NOISE = 0.1
# Calling it straggling takes twice that.
WAITING = 2 * NOISE
# One worker causes this part of all such waiting, or is this busy beside another, to count.
_MOST = 0.7
# Saving, and unpacking what was gathered, are one rank's duty rather than its slowness.
_OWN_PACE = (Activity.COMPUTE, Activity.INPUT, Activity.IDLE, Activity.GC, Activity.UNKNOWN)
# Equals send about as much as each other. The stages of a pipeline need not.
_LOPSIDED_TRAFFIC = 4
_LOCKSTEP_KINDS = (FrameKind.COLLECTIVE, FrameKind.MAY_EXCHANGE, FrameKind.DELEGATES)


class Straggling(NamedTuple):
    culprit: Process | None  # None if it is a different worker each step
    waiting: float  # the share of their time that the others wait
    causes: Counter[Cause]


def find_straggling(attribution: Attribution) -> Straggling | None:
    run = attribution.run
    # Those that are handed tasks go at their own pace, unless they train together.
    time_s = {
        p: float(p.alive @ run.counted[p])
        for p in run.ranks
        if p in run.counted and (run.behaviours[p].steps or not run.behaviours[p].in_pool)
    }
    if len(time_s) < 2 or run.executors:
        return None

    def at_own_pace(cause: Cause) -> bool:
        local = cause.resource is not Resource.NETWORK
        return cause.process in time_s and cause.activity in _OWN_PACE and local

    slow = attribution.causes.where(at_own_pace, via=Via.SLOWER)
    for culprit, _ in totals(slow, "process").most_common(1):
        # A rank that was restarted is the same worker.
        rank = run.ranks[culprit]
        others = [p for p in time_s if p is not culprit and (rank is None or run.ranks[p] != rank)]
        its_own = Counter({c: s for c, s in slow.items() if c.process not in others})
        waiting = float(ratio(its_own.total(), sum(time_s[worker] for worker in others)))
        sure = waiting - _chance(culprit, others, its_own, waiting, attribution)
        if sure >= WAITING and its_own.total() >= _MOST * slow.total():
            waiter = max(others, key=lambda worker: _waiting(worker, attribution))
            slower = _are_equals(waiter, culprit, attribution)
            if not slower or _loaders_as_busy(waiter, culprit, attribution):
                return None
            if _all_lack_cores(waiter, its_own, waiting, attribution):
                return None
            return Straggling(culprit, waiting, its_own)

    in_turn = slow + attribution.causes.where(at_own_pace, via=Via.TURN)
    # Ranks that outnumber the cores take turns too, and that is a matter of CPU.
    in_turn = Counter({c: s for c, s in in_turn.items() if c.resource is not Resource.CPU_QUEUE})
    waiting = float(ratio(in_turn.total(), sum(time_s.values())))
    if waiting >= WAITING and _go_in_step([*time_s], attribution):
        return Straggling(None, waiting, in_turn)
    return None


def _chance(
    culprit: Process,
    others: list[Process],
    causes: Counter[Cause],
    waiting: float,
    attribution: Attribution,
) -> float:
    """How much of the waiting may be an accident of sampling.

    Where other threads do a worker's computing, only ticks say when it is at work, and a few ticks
    make equals look unequal. The kernel's counters are exact, so what they bear out stands.
    """
    run = attribution.run

    def busy(worker: Process) -> float:
        return run.rate(worker.kernel.cpu + worker.kernel.queue - attribution.ledgers[worker].spun)

    computing = sum(seconds for cause, seconds in causes.items() if cause.resource in ON_CPU)
    counted = 1 - float(ratio(min(map(busy, others), default=0), busy(culprit)))
    unconfirmed = waiting * float(ratio(computing, causes.total())) - max(counted, 0)
    ticks = min(node.machine.ticks[run.window.bins].sum() for node in run.nodes)
    # Two standard errors of the difference between two shares.
    return min(max(unconfirmed, 0), (2 / max(ticks, 1)) ** 0.5)


def _waiting(worker: Process, attribution: Attribution) -> float:
    """The share of its time in which it waits for other workers."""
    ledger, part = attribution.ledgers[worker], attribution.run.counted[worker]
    return 1 - float(ratio(ledger.serving.time() @ part, worker.alive @ part))


def _go_in_step(workers: list[Process], attribution: Attribution) -> bool:
    """Through collectives, or through servers that hold each copy of one loop to the others."""
    run = attribution.run
    if all(_in_lockstep(worker, attribution) for worker in workers):
        return True
    first, servers = run.behaviours[workers[0]], run.having(Role.SERVER)
    return all(
        run.steps
        and worker in run.steps.series
        and run.traffic[worker].peers.keys() & servers
        and run.behaviours[worker].runs_code_of(first)
        for worker in workers
    )


def _in_lockstep(worker: Process, attribution: Attribution) -> bool:
    """Whether it mostly waits in calls that every rank makes."""
    together: Counter[bool] = Counter()
    for label, cells in attribution.ledgers[worker].label_cells.items():
        exchanging_s = sum(s for cell, s in cells.items() if cell.activity in EXCHANGES)
        together[label.kind in _LOCKSTEP_KINDS] += exchanging_s
    return together[True] > together[False]


def _loaders_as_busy(waiter: Process, culprit: Process, attribution: Attribution) -> bool:
    """Where all loaders are flat out, the slightly faster ones get ahead, and their workers wait in
    the collective instead. Curing the slowest would gain next to nothing."""
    run = attribution.run

    def load(worker: Process) -> float:
        loaders = (p for p in run.family.children(worker) if run.role(p) is Role.LOADER)
        busy = (run.behaviours[p].share(attribution.ledgers[p].cells.own().time()) for p in loaders)
        return max(busy, default=0)

    return load(waiter) > _MOST * max(load(culprit), _MOST)


def _all_lack_cores(
    waiter: Process, causes: Counter[Cause], waiting: float, attribution: Attribution
) -> bool:
    """The slow one only waits longer for a core. Evening the two out saves `waiting`, and a free
    core for each would save more than that of what is left."""
    if 2 * totals(causes, "resource")[Resource.CPU_QUEUE] < causes.total():
        return False
    run, cells = attribution.run, attribution.ledgers[waiter].cells
    queued, own = run.rate(cells.on(Resource.CPU_QUEUE)), run.rate(cells.own().time())
    return queued > waiting * own


def _are_equals(waiter: Process, culprit: Process, attribution: Attribution) -> bool:
    if _in_lockstep(waiter, attribution):
        return True
    one, other = (attribution.run.behaviours[worker] for worker in (waiter, culprit))
    less, more = sorted(b.share(b.traffic.sent_bytes) for b in (one, other))
    working = 1 - _waiting(waiter, attribution)
    # In a pipeline the slow stage waits for about as long as the other works.
    takes_turns = _waiting(culprit, attribution) > max(_MOST * working, NOISE / 2)
    # A waiter that hardly works has too few samples to compare.
    same_code = one.runs_code_of(other) or (
        working < 2 * NEGLIGIBLE_SHARE and waiter.command == culprit.command
    )
    return same_code and not takes_turns and more <= _LOPSIDED_TRAFFIC * less

"""Tells the work of ranks' GPUs from their waiting for each other.

A collective's kernel keeps its GPU busy until the last rank arrives. Among ranks that move in step,
the one that is late stands out all the same: by its GPU's idle time, by its SMs, or by its stacks.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from mlprobe.analyzers.grid import FULL, ratio
from mlprobe.analyzers.merge.steps import JobSteps
from mlprobe.analyzers.merge.traffic import Traffic
from mlprobe.analyzers.merge.window import Window
from mlprobe.analyzers.platforms.rules import FrameKind
from mlprobe.analyzers.reduce.gpu_waits import transfer_in
from mlprobe.analyzers.reduce.gpus import KnownBy
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.vocabulary import EXCHANGES, Activity
from mlprobe.recording.ranks import rank_of

# Equal ranks' GPUs differ by up to this much, and so do the counts of their steps.
_NOISE = 0.1
# These hold a model's copies in step.
_WRAPPERS = ("DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule")


def waiting_parts(
    ranks: list[Process], steps: JobSteps | None, window: Window
) -> dict[Process, float]:
    """For each rank that waits for a later one, the part of its GPU's busy time that is waiting."""
    uses = {rank: use for rank in ranks if (use := rank.holdings.gpu_use)}
    if not (1 < len(uses) == len(ranks) and window.length_s and _in_step(ranks, steps)):
        return {}
    busy, at_work = {}, {}
    for rank, use in uses.items():
        if use.known_by is not KnownBy.GUESS and rank.holdings.gpu_busy is not None:
            busy[rank] = float(rank.holdings.gpu_busy[window.bins].mean())
            if (sm := use.sm_active) is not None:
                at_work[rank] = float(sm[window.bins].mean())
    if len(busy) == len(ranks) and min(busy.values()) < FULL:
        parts = _by_idle_time(busy, window)
    elif len(at_work) == len(ranks) and (most := max(at_work.values())):
        # A collective takes few SMs, so the rank with most at work is the one that never waits.
        parts = {rank: 1 - own / most for rank, own in at_work.items()}
    else:
        parts = _by_stacks(ranks, window)
    return {rank: part for rank, part in parts.items() if part > _NOISE}


def with_wires_of_nodes(
    ranks: list[Process], traffic: dict[Process, Traffic], steps: JobSteps | None
) -> dict[Process, Traffic]:
    """Only the ends of NCCL's ring hold sockets to other nodes, and every rank waits for those."""
    ranks = [rank for rank in ranks if rank.holdings.gpu]
    if len(ranks) < 2 or not _in_step(ranks, steps):
        return {}
    wires = defaultdict(list)
    for rank in ranks:
        wires[rank.node].append(traffic[rank].wire)
    busiest = {node: max(own, key=np.sum) for node, own in wires.items()}
    return {
        rank: replace(traffic[rank], wire=np.minimum(busiest[rank.node], rank.alive))
        for rank in ranks
    }


def _in_step(ranks: list[Process], steps: JobSteps | None) -> bool:
    """The trials of a sweep each go at their own pace, and have no ranks."""
    paces = [steps.series[rank].per_s for rank in ranks if steps and rank in steps.series]
    if len(paces) == len(ranks):
        return bool(np.ptp(paces) <= _NOISE * max(paces))
    if all(any(one.owner in _WRAPPERS for one in rank.settings) for rank in ranks):
        return True
    numbers = {rank_of(rank.variables) for rank in ranks}
    return None not in numbers and len(numbers) > 1


def _by_idle_time(busy: dict[Process, float], window: Window) -> dict[Process, float]:
    """A rank that its host holds up has an idle GPU, and work in its stacks that others lack.

    Without that work, its GPU only has less to do, and it is the rank that waits.
    """

    def work(stack: Stack) -> Hashable:
        activity, _, kind = stack.label
        waits = activity in EXCHANGES or kind is FrameKind.MAY_EXCHANGE or transfer_in(stack)
        return None if waits else (stack.section, activity)

    least = busy[late := min(busy, key=busy.__getitem__)]
    its_work = _shares(late, window, work)
    return {
        rank: 1 - least / own
        for rank, own in busy.items()
        if own >= FULL and (its_work - _shares(rank, window, work)).total() >= (own - least) / 2
    }


def _by_stacks(ranks: list[Process], window: Window) -> dict[Process, float]:
    """Where collectives block, the late rank spends least in them, and longer on the same lines.

    A line of its own proves nothing: there it may wait for its GPU, as the others do later.
    """

    def line(stack: Stack) -> Hashable:
        activity = stack.label.activity
        # Beside a full GPU, only a wait for that GPU can make a rank late.
        counts = activity is Activity.COMPUTE or (unseen and activity not in EXCHANGES)
        return stack.site if counts else None

    def in_collectives(rank: Process) -> float:
        seconds = rank.code.time(lambda label: label.kind is FrameKind.COLLECTIVE)
        return float(ratio(seconds[window.bins].sum(), rank.alive[window.bins].sum()))

    unseen = any(rank.holdings.gpu_busy is None for rank in ranks)
    waiting = {rank: in_collectives(rank) for rank in ranks}
    least = waiting[late := min(waiting, key=waiting.__getitem__)]
    its_lines, parts = _shares(late, window, line), {}
    for rank in (rank for rank in ranks if waiting[rank] - least > _NOISE):
        own = _shares(rank, window, line)
        longer = sum(share for site, share in (its_lines - own).items() if site in own)
        if longer >= (waiting[rank] - least) / 2:
            parts[rank] = waiting[rank] - least
    return parts


def _shares(rank: Process, window: Window, key: Callable[[Stack], Hashable]) -> Counter[Hashable]:
    """Of training, for the stacks that have a key."""
    shares: Counter[Hashable] = Counter()
    for stack, seconds in rank.code.stack_seconds(window.start_s, window.end_s):
        if found := key(stack):
            shares.update({found: seconds / window.length_s})
    return shares

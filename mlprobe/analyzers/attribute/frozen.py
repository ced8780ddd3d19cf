"""A hang in which something still spins or sends: no step ends, and no rank's stack changes."""

import numpy as np

from mlprobe.analyzers.attribute.cells import Ledger
from mlprobe.analyzers.grid import FULL
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.platforms.rules import EXCHANGING, FrameKind
from mlprobe.analyzers.reduce.gpu_waits import transfer_in
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.vocabulary import Resource, Role, Section

# A job that is killed spends its last moments cleaning up.
DYING_S = 1.5
# Watchdogs and heartbeats go on in a hang, and stay under these.
WATCHDOG_CORES, HEARTBEAT_BYTES_PER_S = 0.1, 500
# What spins may also be at work, so it needs more proof than what sleeps.
_ASLEEP_S, _SPINNING_S, _USUAL_STEPS = 10.0, 20.0, 10
# NCCL takes at most 32 SMs by default, which is less than this on any GPU that counts them.
_SPINNING_SMS = 0.3


def frozen_bins(run: Run, ledgers: dict[Process, Ledger]) -> slice | None:
    """The stretch in which the job ends, if it is such a hang."""
    ranks, step_s = list(run.ranks), run.grid.step_s
    if max(len(ranks), run.world_size) < 2 or not ranks:
        return None
    ends_s = sorted(rank.end_s for rank in ranks)
    # One rank may die long before the others, or linger after them.
    end_s = min(ends_s[len(ends_s) // 2], run.grid.bins * step_s) - DYING_S
    living = [rank for rank in ranks if rank.start_s < end_s < rank.end_s]
    stacks = {rank: stack for rank in living if (stack := rank.code.stacks_at([end_s])[0])}
    if not living or len(stacks) < len(living):
        return None
    if any(stack.section in (Section.CHECKPOINT, Section.COMPILATION) for stack in stacks.values()):
        return None
    series = run.steps.series.values() if run.steps else []
    changes_s = [_last_change_s(rank, stack, end_s) for rank, stack in stacks.items()]
    # The step that never ended is the last of its series.
    start_s = max(changes_s + [one.stretches.start_s.iloc[-1] for one in series])
    usual_s = max((one.step_s(0.5) for one in series), default=0)
    bins = slice(int(np.ceil(start_s / step_s)), int(end_s / step_s) + 1)
    length_s = (bins.stop - bins.start) * step_s
    if length_s < max(_ASLEEP_S, _USUAL_STEPS * usual_s) or _anything_moves(run, ledgers, bins):
        return None

    waiting = [rank for rank in living if waits_for_peers(rank, stacks[rank], bins, step_s)]
    spinning = [rank for rank in living if _cores(rank, bins, step_s) > WATCHDOG_CORES]
    if not waiting or (spinning and length_s < _SPINNING_S):
        return None
    if run.exit_code == 0 and (waiting != living or length_s < run.window.length_s / 2):
        return None
    to_end = slice(bins.start, int(np.ceil((end_s + DYING_S) / step_s)))
    if run.steps:
        return to_end
    # With no steps to go by, one long call may be work, or many alike that were sampled as one.
    works = any(rank not in waiting for rank in spinning)
    unsure = all(rank in spinning and _may_await_own_gpu(rank, stacks[rank]) for rank in living)
    return None if works or unsure else to_end


def waits_for_peers(rank: Process, stack: Stack, bins: slice, step_s: float) -> bool:
    """Of a rank whose stack does not change. A wait for a GPU is one for the collective on it."""
    kind = stack.label.kind
    if kind in EXCHANGING:
        return True
    if use := rank.holdings.gpu_use:
        if use.sm_active is not None and use.sm_active[bins].mean() > _SPINNING_SMS:
            return False
        return kind is FrameKind.MAY_EXCHANGE or bool(transfer_in(stack))
    return kind is FrameKind.MAY_EXCHANGE and _cores(rank, bins, step_s) < WATCHDOG_CORES


def _may_await_own_gpu(rank: Process, stack: Stack) -> bool:
    use = rank.holdings.gpu_use
    return use is not None and use.sm_active is None and stack.label.kind not in EXCHANGING


def _cores(process: Process, bins: slice, step_s: float) -> float:
    return float(process.cpu[bins].mean() / step_s)


def _last_change_s(rank: Process, stack: Stack, end_s: float) -> float:
    samples = rank.code.samples[rank.code.samples.start_s <= end_s]
    same = [serial for serial, other in rank.code.stacks.items() if other.frames == stack.frames]
    others = samples[~samples["stack"].isin(same)]
    if others.empty:
        return float(samples.start_s.min())
    return float((others.start_s + others.span_s).max())


def _anything_moves(run: Run, ledgers: dict[Process, Ledger], bins: slice) -> bool:
    """Bytes, files, a GPU's arithmetic, or a process that a rank may be waiting for."""
    step_s = run.grid.step_s
    for process in run.processes:
        if not process.alive[bins].any():
            continue
        traffic, use = run.traffic[process], process.holdings.gpu_use
        moved = (traffic.sent_bytes + traffic.received_bytes)[bins]
        # What was sent as the hang began may be a whole buffer.
        if np.mean(moved > HEARTBEAT_BYTES_PER_S * step_s) > 1 - FULL:
            return True
        if ledgers[process].cells.on(Resource.DISK)[bins].mean() > WATCHDOG_CORES * step_s:
            return True
        if use and use.sm_active is not None and use.sm_active[bins].mean() > _SPINNING_SMS:
            return True
        own_s = process.kernel.cpu if run.role(process) is Role.WORKER else 0
        if (process.cpu - own_s)[bins].mean() > WATCHDOG_CORES * step_s:
            return True
    return False

"""A hang: processes wait for each other, and nothing moves."""

import numpy as np

from mlprobe.analyzers.attribute.cells import Ledger
from mlprobe.analyzers.attribute.frozen import (
    DYING_S,
    HEARTBEAT_BYTES_PER_S,
    WATCHDOG_CORES,
    frozen_bins,
)
from mlprobe.analyzers.grid import FULL, Series, ratio
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.vocabulary import ON_CPU, TEAM, Resource, Role

# Long enough that no healthy step stands this still. A job that was ended there needs less proof.
_LAST_S, _MIDWAY_S = 2.0, 30.0
# If one process is not waiting but asleep, it may only be slow.
_ONE_ELSEWHERE_S = 5.0


def hung_bins(run: Run, ledgers: dict[Process, Ledger]) -> Series:
    hung = _still_bins(run, ledgers)
    if not (run.executors or run.trace) and (frozen := frozen_bins(run, ledgers)):
        hung[frozen] = 1
    return hung


def _still_bins(run: Run, ledgers: dict[Process, Ledger]) -> Series:
    """By the kernel alone, so that it needs no stacks."""
    team, step_s, during = run.having(*TEAM), run.grid.step_s, run.window.bins
    hung = run.grid.zeros()
    if len(team) < 2 or run.executors:
        return hung
    waiting = [ratio(ledgers[p].cells.on(Resource.PEER), p.alive) > FULL for p in team]
    all_wait = np.all([w | (p.alive == 0) for w, p in zip(waiting, team, strict=True)], axis=0)
    still = np.any(waiting, axis=0)
    for process in run.having(*TEAM, Role.LOADER):
        working = ledgers[process].cells.on(*ON_CPU, Resource.NETWORK, Resource.DISK, Resource.GPU)
        still &= working + process.brief_children_cpu < WATCHDOG_CORES * step_s
        still &= run.traffic[process].job_bytes < HEARTBEAT_BYTES_PER_S * step_s
        still &= run.traffic[process].asks_outside == 0
    # Small steps move as few bytes as heartbeats do, but more often.
    moving = np.any([run.traffic[process].job_bytes > 0 for process in team], axis=0)
    still[: during.start] = still[during.stop :] = False

    for start, end in np.flatnonzero(np.diff(still, prepend=False, append=False)).reshape(-1, 2):
        last = run.exit_code != 0 and (during.stop - end) * step_s <= DYING_S
        cycle, length_s = all_wait[start:end].mean() > FULL, (end - start) * step_s
        needed_s = (_LAST_S if cycle else _ONE_ELSEWHERE_S) if last else _MIDWAY_S
        if cycle and length_s > run.window.length_s / 2:
            needed_s = _LAST_S  # it timed out, and took that in its stride
        if length_s >= needed_s and (last or cycle) and moving[start:end].mean() < 0.25:
            hung[start:end] = 1
    return hung

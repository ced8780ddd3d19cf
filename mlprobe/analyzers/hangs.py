"""A hang: processes wait for each other, and nothing moves."""

import numpy as np

from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.model import Process
from mlprobe.analyzers.window import Window

# Long enough that no healthy step stands this still. A job that was ended there needs less proof.
_LAST_S, _MIDWAY_S = 2.0, 30.0
# If one process is not waiting but asleep, it may only be slow.
_ONE_ELSEWHERE_S = 5.0
_STILL_CORES = 0.1
_HEARTBEAT_BYTES_PER_S = 500
# A job that is killed spends its last moments cleaning up.
_DYING_S = 1.5


def hung_bins(processes: list[Process], window: Window, grid: Grid, ended_well: bool) -> Series:
    team = [p for p in processes if p.role in ("worker", "server", "driver")]
    hung = grid.zeros()
    if len(team) < 2:
        return hung
    waiting = [ratio(p.time(lambda c: c.resource == "peer"), p.alive) > 0.9 for p in team]
    all_wait = np.all([w | (p.alive == 0) for w, p in zip(waiting, team, strict=True)], axis=0)
    still = np.any(waiting, axis=0)
    for process in (p for p in processes if p.role not in ("launcher", "other")):
        working = process.time(
            lambda c: c.resource in ("cpu", "cpu_queue", "network", "disk", "gpu")
        )
        still &= working + process.series["brief_children_cpu"] < _STILL_CORES * grid.step_s
        still &= process.series["job_bytes"] < _HEARTBEAT_BYTES_PER_S * grid.step_s
        still &= process.series["asks_outside"] == 0
    # Small steps move as few bytes as heartbeats do, but more often.
    moving = np.any([p.series["job_bytes"] > 0 for p in team], axis=0)
    still[: window.start] = still[window.end :] = False

    edges = np.flatnonzero(np.diff(still, prepend=False, append=False))
    for start, end in edges.reshape(-1, 2):
        last = not ended_well and (window.end - end) * grid.step_s <= _DYING_S
        cycle = all_wait[start:end].mean() > 0.9
        needed_s = (_LAST_S if cycle else _ONE_ELSEWHERE_S) if last else _MIDWAY_S
        if cycle and not last and (end - start) > (window.end - window.start) / 2:
            needed_s = _LAST_S  # it timed out, and took that in its stride
        long_enough = (end - start) * grid.step_s >= needed_s
        if long_enough and (last or cycle) and moving[start:end].mean() < 0.25:
            hung[start:end] = 1
    return hung

"""The summary of an event log that has no recording beside it."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from mlprobe.analyzers.findings import finding_rows
from mlprobe.analyzers.findings.finding import Finding
from mlprobe.analyzers.findings.team import DRIVER_FIX, DRIVER_SHARE, skew_in
from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.model import Cell
from mlprobe.analyzers.spark.replay import Replay
from mlprobe.analyzers.spark.tasks import most_at_once, running_time, stage_rows, task_table
from mlprobe.analyzers.summary import FORMAT, both_axes, timestamp
from mlprobe.analyzers.what_if import CHANGES, NO_VERDICT, range_of, row
from mlprobe.units import duration, percent, plural, size

_BLIND = (
    "A log alone has no stacks, scheduler state or TCP state. It cannot show serialization within"
    " tasks, Python workers, what the driver did, or whether a fetch waited on the wire or on a"
    " peer."
)
_ADVICE = "Run the job under `mlprobe run` to see it."
_NO_TASK = Cell("idle", "driver", "peer")
_SENSORS = ("threads", "flows", "python_stacks", "jvm_stacks")
# A log never earns high confidence. It earns medium with this lead, over this much time.
_MEDIUM_MARGIN, _MEDIUM_S = 0.2, 5.0


def summarize_log(tables: dict[str, pd.DataFrame], complete: bool) -> dict[str, Any]:
    raw = tables["spark_tasks"]
    times_us = np.concatenate([tables["spark_applications"].t_us, raw.launch_us, raw.finish_us])
    origin_s = times_us.min() / 1e6 if len(times_us) else 0.0
    grid = Grid(origin_s, times_us.max(initial=0) / 1e6 - origin_s)
    tasks = task_table(tables, -origin_s)
    start_s, end_s = (tasks.start_s.min(), tasks.end_s.max()) if len(tasks) else (0.0, 0.0)

    cells = _task_cells(tasks, grid)
    in_tasks = sum(cells.values(), grid.zeros())
    idle_s = (
        _slot_time(tables["spark_executors"], tasks, origin_s, (start_s, end_s)) - in_tasks.sum()
    )
    seconds = Counter({cell: time.sum() for cell, time in cells.items()})
    seconds[Cell("idle", "", "peer")] += max(idle_s, 0)
    # The job lasts as long as any task runs, so each moment counts once, however many slots it
    # fills.
    any_task = running_time(tasks, grid)
    critical = Counter({cell: ratio(time, in_tasks) @ any_task for cell, time in cells.items()})
    critical[_NO_TASK] = max(end_s - start_s - any_task.sum(), 0)
    verdict, training_s = _verdict(+critical, tasks), end_s - start_s
    slots = round(float(ratio(in_tasks.sum() + idle_s, training_s)))
    return {
        "format": FORMAT,
        "exit_code": None,
        "complete": complete,
        "started_at": timestamp(origin_s) if len(times_us) else None,
        "wall_s": round(float(grid.wall_s), 3),
        "training": {"start_s": round(float(start_s), 3), "end_s": round(float(end_s), 3)},
        "verdict": verdict,
        "phases": [],
        "stalls": [],
        "clocks": [],
        **both_axes(seconds),
        "serialization_within": None,
        "overlap": None,
        "processes": [],
        "flows": [],
        "packets": None,
        "stages": stage_rows(tasks),
        "what_if": _what_ifs(tasks, cells, grid, slots, verdict),
        "findings": finding_rows(
            {"skew": skew_in(tasks, training_s), "driver_bound": _idle(critical)}, training_s
        )
        if training_s
        else [],
        "sensors": [
            {"node": None, "name": "spark_event_log", "state": "ok", "reason": None},
            *({"node": None, "name": name, "state": "off", "reason": _BLIND} for name in _SENSORS),
        ],
    }


def _task_cells(tasks: pd.DataFrame, grid: Grid) -> dict[Cell, Series]:
    t = tasks
    remote = ratio(t.remote_read_bytes, t.remote_read_bytes + t.local_read_bytes)
    fetch_s = np.minimum(t.fetch_wait_s, t.run_s)
    gc_s = np.minimum(t.gc_s, t.run_s - fetch_s)
    working_s = t.run_s - fetch_s - gc_s
    writing_s = np.minimum(t.shuffle_write_s, working_s)
    on_cpu = ratio(t.cpu_s.fillna(0), working_s).clip(max=1)
    unpacking_s = np.minimum(t.deserialize_cpu_s, t.deserialize_s)
    amounts = {
        Cell("compute", "", "cpu"): (working_s - writing_s) * on_cpu,
        Cell("compute", "", "unknown"): (working_s - writing_s) * (1 - on_cpu),
        Cell("shuffle", "", "cpu"): writing_s * on_cpu,
        Cell("shuffle", "", "unknown"): writing_s * (1 - on_cpu),
        Cell("shuffle", "", "network"): fetch_s * remote,
        Cell("shuffle", "", "disk"): fetch_s * (1 - remote),
        Cell("gc", "", "cpu"): gc_s,
        Cell("serialization", "", "cpu"): unpacking_s + t.result_serialize_s,
        Cell("serialization", "", "unknown"): t.deserialize_s - unpacking_s,
        # Between the driver's clock and the executor's: sending the task and fetching its result.
        Cell("unknown", "", "unknown"): (
            t.end_s - t.start_s - t.run_s - t.deserialize_s - t.result_serialize_s
        ).clip(0),
    }
    return {cell: grid.spread(t.start_s, t.end_s, amount) for cell, amount in amounts.items()}


def _slot_time(
    executors: pd.DataFrame, tasks: pd.DataFrame, origin_s: float, window: tuple[float, float]
) -> float:
    total = 0.0
    for serial, rows in executors.groupby("executor"):
        times_s = np.clip([*(rows.t_us / 1e6 - origin_s), window[1]], *window)
        slots = rows.slots.iloc[0]
        total += (times_s[1] - times_s[0]) * (
            slots if slots >= 0 else most_at_once(tasks[tasks.executor == serial])
        )
    return total


def _idle(critical: Counter[Cell]) -> Finding | None:
    share = float(ratio(critical[_NO_TASK], critical.total()))
    message = f"No task runs for {percent(share)} of the time: the driver works, or idles."
    return Finding(share, message, DRIVER_FIX) if share >= DRIVER_SHARE else None


def _what_ifs(
    tasks: pd.DataFrame, cells: dict[Cell, Series], grid: Grid, slots: int, verdict: dict[str, Any]
) -> list[dict[str, Any]]:
    """The tasks replayed without the time that their own timers show. The driver's time stays."""
    if verdict["bottleneck"] == "unknown":
        return [row(change, 0, 0, NO_VERDICT) for change in CHANGES]
    replay, everything = Replay(tasks, slots, grid), sum(cells.values(), grid.zeros())
    training_s = tasks.end_s.max() - tasks.start_s.min()
    unplaced = ratio(
        sum(s.sum() for c, s in cells.items() if c.resource == "unknown"), everything.sum()
    )
    rows = []
    for change in CHANGES:
        resource = {"bandwidth": "network", "cpu": "cpu"}.get(change.name)
        if change.name == "straggler":
            length = replay.without_skew()
        elif resource and change.left < 1:
            part = ratio(
                sum(s for cell, s in cells.items() if cell.resource == resource), everything
            )
            length = replay.stretched(1 - part * (1 - change.left), np.ones(grid.bins))
        else:
            rows.append(row(change, 0, 0, "A log alone does not show this cost."))
            continue
        error = range_of(length, float(unplaced) * (1 - change.left))
        rows.append(row(change, grid.wall_s, training_s, (length, error)))
    return rows


def _verdict(critical: Counter[Cell], tasks: pd.DataFrame) -> dict[str, Any]:
    by_resource: Counter[str] = Counter(unknown=0, cpu=0)
    for cell, seconds in critical.items():
        by_resource[cell.resource] += seconds
    (resource, first), (_, second) = by_resource.most_common(2)
    total_s = critical.total()
    share = {
        name: percent(float(ratio(by_resource[name], total_s)))
        for name in ("cpu", "network", "disk", "peer", "unknown")
    }
    known = resource in ("cpu", "network", "disk")
    remote, local = tasks.remote_read_bytes.sum(), tasks.local_read_bytes.sum()
    headline = {
        "cpu": f"CPU-bound: tasks are on a CPU for {share['cpu']} of the time.",
        "network": f"Network-bound: tasks wait for remote blocks {share['network']} of the time.",
        "disk": f"Disk-bound: tasks wait for local shuffle blocks {share['disk']} of the time.",
        "peer": f"No verdict: no task is running for {share['peer']} of the time.",
        "unknown": f"No verdict: the log cannot place {share['unknown']} of the time.",
    }[resource]
    if not len(tasks):
        headline, reason = (
            "No verdict: no task ended in this log.",
            "The log holds no finished task.",
        )
    elif resource == "peer":
        reason = f"The driver was working, or the application was idle. {_ADVICE}"
    elif tasks.cpu_s.isna().all():
        reason = f"Spark logs no CPU time before version 2.1. {_ADVICE}"
    else:
        reason = f"Tasks were in Python, on a GPU, on input or waiting for a core. {_ADVICE}"
    sure = known and total_s >= _MEDIUM_S and first - second >= _MEDIUM_MARGIN * total_s
    evidence = [
        f"{plural(len(tasks), 'task')} ran for {duration(tasks.run_s.sum())} in all.",
        f"Shuffles read {size(local)} locally and {size(remote)} remotely; waiting for remote"
        f" blocks took {share['network']} of the time.",
    ]
    cells = [cell for cell, _ in critical.most_common() if cell.resource == resource]
    return {
        "bottleneck": resource if known else "unknown",
        "activity": cells[0].activity if cells else "unknown",
        "resource": resource,
        "reason": None if known else reason,
        "confidence": "medium" if sure else "low",
        "node": None,
        "pid": None,
        "headline": headline,
        "evidence": [*([] if known else [reason]), *(evidence if len(tasks) else []), _BLIND],
    }

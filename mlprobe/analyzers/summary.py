"""summary.json. Its keys are a contract: docs/summary.md lists them."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

import pandas as pd

from mlprobe.analyzers.findings import find_all
from mlprobe.analyzers.findings.finding import Evidence
from mlprobe.analyzers.model import Cell, Process
from mlprobe.analyzers.phases import find_phases
from mlprobe.analyzers.run import Run
from mlprobe.analyzers.spark.tasks import stage_rows
from mlprobe.analyzers.stalls import stall_rows
from mlprobe.analyzers.stragglers import find_straggling
from mlprobe.analyzers.vocabulary import ACTIVITIES, EXCHANGES, RESOURCES
from mlprobe.analyzers.what_if import WhatIfs
from mlprobe.analyzers.wording import phase_rows, verdict_of

FORMAT = 1


def summarize(run: Run, flows: pd.DataFrame, lines: pd.DataFrame) -> dict[str, Any]:
    grid, cells = run.grid, run.cell_seconds()
    start_s, end_s = (round(grid.time_s(edge), 3) for edge in run.window)
    flow_keys = ["node", "pid", "local", "remote", "sent_bytes", "received_bytes", "kind"]
    straggling, stretches = find_straggling(run.causes, run.counted), find_phases(run)
    what_ifs, phases = WhatIfs(run, stretches, straggling), phase_rows(run, stretches)
    workers = {p: max(start_s, grid.time_s(p.ready)) for p in run.counted if p.role == "worker"}
    stalls = stall_rows(workers, end_s)
    verdict = verdict_of(run, what_ifs, straggling, phases, stalls)
    return {
        "format": FORMAT,
        "exit_code": run.exit_code,
        "complete": all(node.closed for node in run.nodes),
        "started_at": timestamp(grid.origin),
        "wall_s": round(grid.wall_s, 3),
        "training": {"start_s": start_s, "end_s": end_s},
        "verdict": verdict,
        "phases": phases,
        "stalls": stalls,
        **both_axes(cells),
        "serialization_within": _serialization_within(cells),
        "overlap": round(run.overlap(), 4) if run.counted else None,
        "processes": [_process(run, p) for node in run.nodes for p in node.processes],
        "flows": records(flows[flow_keys]),
        "stages": stage_rows(run.tasks),
        "what_if": what_ifs.rows(has_verdict=verdict["bottleneck"] != "unknown"),
        "findings": find_all(Evidence(run, what_ifs.whole, straggling, lines)),
        "sensors": _sensors(run),
        "clocks": [],
    }


def timestamp(unix_time: float) -> str:
    moment = datetime.fromtimestamp(unix_time, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """Rows as JSON would have them: what is missing is `None`."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def both_axes(cells: Counter[Cell]) -> dict[str, dict[str, float]]:
    activities: Counter[str] = Counter()
    resources: Counter[str] = Counter()
    for cell, seconds in cells.items():
        activities[cell.activity] += seconds
        resources[cell.resource] += seconds
    return {"activities": shares(activities, ACTIVITIES), "resources": shares(resources, RESOURCES)}


def shares(seconds: Counter[str], keys: tuple[str, ...]) -> dict[str, float]:
    """Rounded fractions that still sum to 1. With no time at all, everything is unknown."""
    seconds = +seconds or Counter(unknown=1)
    rounded = {key: round(float(seconds[key] / seconds.total()), 4) for key in keys}
    largest = max(rounded, key=rounded.__getitem__)
    rounded[largest] = round(rounded[largest] + 1 - sum(rounded.values()), 4)
    return rounded


def _serialization_within(cells: Counter[Cell]) -> dict[str, float] | None:
    """The share of the workers' time that is serialization beneath each other activity."""
    within = dict.fromkeys((*EXCHANGES, "input"), 0.0)
    for cell, seconds in cells.items():
        if cell.activity == "serialization" and cell.enclosing in within:
            within[cell.enclosing] += seconds
    return (
        {name: round(float(s / cells.total()), 4) for name, s in within.items()} if +cells else None
    )


def _process(run: Run, process: Process) -> dict[str, Any]:
    # A process that lived wholly outside training is described by its whole life.
    during = (
        run.window.bins
        if not process.brief and process.alive[run.window.bins].any()
        else slice(None)
    )
    cells = Counter({cell: seconds[during].sum() for cell, seconds in process.cells.items()})
    return {
        "node": process.node,
        "pid": process.pid,
        "command": process.command,
        "role": process.role,
        "rank": process.rank if process.role == "worker" else None,
        "slots": process.slots if process.role == "worker" else None,
        "cpu_s": round(process.cpu_s, 3),
        **both_axes(cells),
    }


def _sensors(run: Run) -> list[dict[str, Any]]:
    rows = [row for node in run.nodes for row in records(node.sensors)]
    # Agents that share a host mostly have the same to say.
    return list({tuple(row.values()): row for row in rows}.values())

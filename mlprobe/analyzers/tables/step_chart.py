"""Step time over the run, split by what the worker's code was in at the time."""

from typing import Any

import numpy as np
import pandas as pd

from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.summary import SlowStep, Summary
from mlprobe.analyzers.tables.timeline import named_processes
from mlprobe.analyzers.vocabulary import Section

_MOST_WORKERS = 16
# A column needs some dozens of stack samples before its colours mean anything.
_MOST_COLUMNS, _SHORTEST_COLUMN_S = 120, 0.5
# A stretch whose steps take this many times the usual keeps a column of its own.
_STANDS_OUT = 2.0


def step_chart(summary: Summary, tables: dict[str, pd.DataFrame]) -> dict[str, Any] | None:
    """A column is its start, end, count of steps, their mean time, and each section's share."""
    steps, sections = tables["steps"], tables["sections"]
    if not summary.steps or steps.empty:
        return None
    slowest = summary.steps.slowest
    names = {(p["node"], p["pid"]): p["name"] for p in named_processes(tables["processes"], steps)}
    blamed = [(step.node, step.rank) for step in slowest]
    workers = [rows for _, rows in steps.groupby(["node", "pid"], sort=False, dropna=False)]
    workers.sort(key=lambda rows: (_who(rows) not in blamed[:1], _who(rows) not in blamed))
    lanes = []
    for rows in workers[:_MOST_WORKERS]:
        node, pid = rows.node.iloc[0], rows.pid.iloc[0]
        own = sections[(sections.node == node) & (sections.pid == pid)]
        known = [step for step in slowest if (step.node, step.rank) == _who(rows)]
        columns = _columns(_joined(rows), own, known)
        lanes.append({"name": names.get((node, pid), "the job"), "columns": columns})
    return {"sections": [*map(str, Section)], "median_s": summary.steps.median_s, "lanes": lanes}


def _who(rows: pd.DataFrame) -> tuple[str | None, int | None]:
    rank = rows["rank"].iloc[0]
    return rows.node.iloc[0] or None, None if pd.isna(rank) else int(rank)


def _joined(rows: pd.DataFrame) -> pd.DataFrame:
    width_s = max((rows.end_s.max() - rows.start_s.min()) / _MOST_COLUMNS, _SHORTEST_COLUMN_S)
    usual_s = rows.step_s.rolling(9, center=True, min_periods=1).median()
    alone = rows.step_s > _STANDS_OUT * usual_s
    place = (rows.start_s - rows.start_s.min()) // width_s
    groups = rows.assign(busy_s=rows.step_s * rows["count"]).groupby(
        ((place.diff() != 0) | alone | alone.shift(fill_value=False)).cumsum()
    )
    return groups.agg({"start_s": "min", "end_s": "max", "count": "sum", "busy_s": "sum"})


def _columns(rows: pd.DataFrame, sections: pd.DataFrame, slow: list[SlowStep]) -> list[list[float]]:
    def seconds_in(section: Section) -> Series:
        if sections.empty:
            return np.zeros(len(rows))
        totals = sections[section].to_numpy(float).cumsum()
        edges_s = sections[["start_s", "end_s"]].to_numpy(float).ravel()
        so_far = np.repeat(np.r_[0, totals], 2)[1:-1]
        return np.interp(rows.end_s, edges_s, so_far) - np.interp(rows.start_s, edges_s, so_far)

    seconds = np.array([seconds_in(section) for section in Section]).T
    shares = ratio(seconds, seconds.sum(axis=1, keepdims=True))
    # A bin of a long run holds many steps, so it cannot say what one of them did. Its stacks can.
    for step in slow:
        middle_s = step.start_s + step.duration_s / 2
        inside = (rows.start_s <= middle_s) & (middle_s < rows.end_s) & (rows["count"] == 1)
        if step.section and (sections.end_s - sections.start_s).max() > step.duration_s / 2:
            shares[inside.to_numpy()] = [section == step.section for section in Section]
    return [
        [round(start_s, 3), round(end_s, 3), int(count), float(f"{busy_s / count:.4g}"), *parts]
        for (start_s, end_s, count, busy_s), parts in zip(
            rows.to_numpy(float).tolist(), shares.round(3).tolist(), strict=True
        )
    ]

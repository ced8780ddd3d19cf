"""A recorded run as a timing, with its time divided into parts that scale differently."""

import pandas as pd

from mlprobe.analyzers.summary import Analysis
from mlprobe.analyzers.tables.catalog import table_of
from mlprobe.analyzers.vocabulary import Activity
from mlprobe.importers.sheets import Timing

_ACTIVITIES = {
    "compute": ("compute", "gc", "unknown"),
    "serialization": ("serialization",),
    "exchange": ("parameter_exchange", "shuffle"),
    "input": ("input",),
    "other": ("checkpoint", "idle"),
}


def cores_of(nodes: pd.DataFrame) -> "pd.Series[float]":
    """What each node let the job use."""
    return nodes[["cores", "quota_cores"]].astype(float).min(axis=1)


def timing_of(analysis: Analysis, fraction: float, machine: str | None = None) -> Timing:
    summary = analysis.summary
    training_s, wall_s = summary.training_s or 0, summary.wall_s or 0
    parts = {"start_up": max(wall_s - training_s, 0)} | {
        part: training_s * sum(summary.activities[Activity(name)] for name in names)
        for part, names in _ACTIVITIES.items()
    }
    usage = table_of(analysis, "usage")
    moved = (usage.sent_bytes + usage.received_bytes).groupby(usage.node).sum()
    return Timing(
        summary.workers or 0,
        fraction,
        wall_s,
        machine,
        parts,
        moved_bytes=float(moved.max()),
        cores=float(cores_of(table_of(analysis, "nodes")).max()),
        nodes=len(moved),
        steps=summary.steps.count if summary.steps else None,
    )

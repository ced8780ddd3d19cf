"""A recorded run as a timing, with its time divided into parts that scale differently."""

import pandas as pd

from mlprobe.analyzers.analysis import Analysis
from mlprobe.analyzers.catalog import table_of
from mlprobe.importers.sheets import Timing

_ACTIVITIES = {
    "compute": ("compute", "gc", "unknown"),
    "serialization": ("serialization",),
    "exchange": ("parameter_exchange", "shuffle"),
    "input": ("input",),
    "other": ("checkpoint", "idle"),
}


def workers_in(analysis: Analysis) -> int:
    return sum(p["slots"] or 1 for p in analysis.summary["processes"] if p["role"] == "worker")


def cores_of(nodes: pd.DataFrame) -> "pd.Series[float]":
    """What each node let the job use."""
    return nodes[["cores", "quota_cores"]].astype(float).min(axis=1)


def timing_of(analysis: Analysis, fraction: float, machine: str | None = None) -> Timing:
    summary = analysis.summary
    training_s = summary["training"]["end_s"] - summary["training"]["start_s"]
    parts = {"start_up": max(summary["wall_s"] - training_s, 0)} | {
        part: training_s * sum(summary["activities"][name] for name in names)
        for part, names in _ACTIVITIES.items()
    }
    usage = table_of(analysis, "usage")
    moved = (usage.sent_bytes + usage.received_bytes).groupby(usage.node).sum()
    return Timing(
        workers_in(analysis),
        fraction,
        summary["wall_s"],
        machine,
        parts,
        moved_bytes=float(moved.max()),
        cores=float(cores_of(table_of(analysis, "nodes")).max()),
        nodes=len(moved),
    )

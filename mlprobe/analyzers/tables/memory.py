"""Memory over time, of each node and each process."""

from typing import Any

import numpy as np
import pandas as pd

from mlprobe.analyzers.grid import Grid, Series
from mlprobe.analyzers.judge.memory import Host
from mlprobe.analyzers.summary import Summary
from mlprobe.analyzers.tables.timeline import named_processes

# A chart shows the nodes nearest to their limit, and the largest processes of each.
_MOST_NODES, _MOST_PROCESSES, _MOST_POINTS = 32, 6, 400


def memory_tables(hosts: dict[str, Host], grid: Grid) -> dict[str, pd.DataFrame]:
    edges_s = np.minimum(np.arange(grid.bins + 1) * grid.step_s, grid.wall_s)

    def rows(owner: dict[str, Any], **series: Series) -> pd.DataFrame:
        read = ~np.isnan(list(series.values())).any(axis=0)
        spans = {"start_s": edges_s[:-1][read], "end_s": edges_s[1:][read]}
        return pd.DataFrame(
            owner | spans | {n: s[read].astype(np.int64) for n, s in series.items()}
        )

    parts = {
        "memory": [
            rows({"node": name}, job_bytes=host.memory.job, used_bytes=host.memory.used).assign(
                limit_bytes=host.memory.limit_bytes
            )
            for name, host in hosts.items()
        ],
        "process_memory": [
            rows({"node": name, "pid": life.pid}, held_bytes=series)
            for name, host in hosts.items()
            for life, series in host.memory.by_process.items()
        ],
    }
    return {name: pd.concat(some, ignore_index=True) for name, some in parts.items() if some}


def memory_chart(summary: Summary, tables: dict[str, pd.DataFrame]) -> list[dict[str, Any]]:
    """For each node, lines of seconds and bytes. The node that is worst off comes first."""
    nodes, held = tables["memory"], tables["process_memory"]
    shown = summary.memory_worst_first[:_MOST_NODES] if len(nodes) else []
    names = {
        (process["node"], process["pid"]): process["name"]
        for process in named_processes(tables["processes"], held)
    }
    charts = []
    for memory in shown:
        own, processes = nodes[nodes.node == memory.node], held[held.node == memory.node]
        largest = processes.groupby("pid").held_bytes.max().astype(int).nlargest(_MOST_PROCESSES)
        lines = [
            {
                "name": names.get((memory.node, pid), f"pid {pid}"),
                "points": _points(processes[processes.pid == pid], "held_bytes"),
            }
            for pid in largest.index
        ]
        job, used = _points(own, "job_bytes"), _points(own, "used_bytes")
        charts.append(memory.as_dict() | {"job": job, "used": used, "processes": lines})
    return charts


def _points(rows: pd.DataFrame, column: str) -> list[list[float]]:
    groups = rows.groupby(np.arange(len(rows)) // (len(rows) // _MOST_POINTS + 1))
    times_s = ((groups.start_s.min() + groups.end_s.max()) / 2).round(2)
    return [[s, int(held)] for s, held in zip(times_s, groups[column].max(), strict=True)]

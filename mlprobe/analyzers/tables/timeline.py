"""The run over time: what each process did and needed, and what each node used."""

import math
from typing import Any

import numpy as np
import pandas as pd

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.merge.datagrams import packet_table
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.vocabulary import Activity, Resource, Role, Section

AXES = {
    "activities": ("activity", tuple(map(str, Activity))),
    "resources": ("resource", tuple(map(str, Resource))),
}
USAGE = ("cpu_s", "host_cpu_s", "sent_bytes", "received_bytes", "loopback_bytes")
# A page holds this many figures in about 2 MB, and unpacks them in a fraction of a second.
_MOST_FIGURES = 2_000_000


def axis_table(attribution: Attribution, axis: str) -> pd.DataFrame:
    """Seconds under each activity, or each resource, for every process and bin of its life."""
    run, (field, keys) = attribution.run, AXES[axis]
    parts = {
        process: [(getattr(cell, field), seconds) for cell, seconds in ledger.cells.items()]
        for process, ledger in attribution.ledgers.items()
        if run.role(process) not in (Role.LAUNCHER, Role.OTHER) or process in run.counted
    }
    return _by_process(parts, keys, run.grid)


def section_table(run: Run) -> pd.DataFrame:
    """Seconds in each part of the loop, for every worker and bin in which it had stacks."""
    parts = {worker: list(worker.code.sections.items()) for worker in run.ranks}
    return _by_process(parts, tuple(map(str, Section)), run.grid)


def _by_process(parts: dict[Process, Any], keys: tuple[str, ...], grid: Grid) -> pd.DataFrame:
    seconds = np.zeros((len(keys), len(parts), grid.bins), np.float32)
    for number, its_parts in enumerate(parts.values()):
        for key, series in its_parts:
            seconds[keys.index(key), number] += series.clip(0)
    numbers, bins = np.nonzero(seconds.any(axis=0))
    who = pd.DataFrame([(p.node, p.pid) for p in parts], columns=["node", "pid"]).take(numbers)
    start_s, end_s = np.minimum(np.array([bins, bins + 1]) * grid.step_s, grid.wall_s)
    times = dict(zip(keys, seconds[:, numbers, bins], strict=True))
    return who.reset_index(drop=True).assign(start_s=start_s, end_s=end_s, **times)


def usage_table(run: Run) -> pd.DataFrame:
    """What the job used of each node in each bin. Only `loopback_bytes` stayed on the node."""
    grid = run.grid
    usage = {node.name: {name: grid.zeros() for name in USAGE} for node in run.nodes}
    for node in run.nodes:
        own = usage[node.name]
        own["host_cpu_s"] = np.maximum(own["host_cpu_s"], node.machine.cpu)
        own["cpu_s"] += sum(process.cpu for process in node.processes)
    columns = {False: {c: c for c in USAGE[2:4]}, True: {"loopback_bytes": "sent_bytes"}}
    # TCP's bytes count when they cross the link, and not when they join its queue.
    of_tcp = columns | {False: {"sent_bytes": "outgoing_bytes", "received_bytes": "incoming_bytes"}}
    about = run.flows.groupby([run.flows.node, run.flows.loopback.astype(bool)])
    rows_of = run.flow_bins.groupby(about.ngroup().reindex(run.flow_bins.flow).to_numpy()).indices
    for group, (name, loopback) in enumerate(about.size().index):
        rows = run.flow_bins.iloc[rows_of.get(group, [])]
        for column, source in of_tcp[loopback].items():
            usage[name][column] += np.bincount(rows.bin, rows[source], grid.bins)
    if len(run.udp_flows):
        ends = run.udp_flows[["node", "local", "remote", "loopback"]]
        datagrams = packet_table(run.nodes, "datagrams").merge(ends)
        for (name, loopback), rows in datagrams.groupby(["node", "loopback"]):
            ends_s = rows.time_s.clip(0, grid.wall_s)  # each row is of the second before it
            for column, source in columns[bool(loopback)].items():
                usage[str(name)][column] += grid.spread((ends_s - 1).clip(0), ends_s, rows[source])
    return pd.concat([_binned(grid, own, name) for name, own in usage.items()], ignore_index=True)


def _binned(grid: Grid, series: dict[str, Any], node: str) -> pd.DataFrame:
    edges = np.minimum(np.arange(grid.bins + 1) * grid.step_s, grid.wall_s)
    return pd.DataFrame({"node": node, "start_s": edges[:-1], "end_s": edges[1:]} | series)


def named_processes(processes: pd.DataFrame, among: pd.DataFrame) -> list[dict[str, Any]]:
    """The processes that `among` has rows for, workers first and by rank, each with a `name`."""
    wanted = set(among[["node", "pid"]].drop_duplicates().itertuples(index=False, name=None))
    found = {}
    for node, pid, role, rank in processes[["node", "pid", "role", "rank"]].to_numpy():
        if pd.notna(pid) and (node, pid) in wanted:  # a trace may have none
            name = f"{role} {pid}" if pd.isna(rank) else f"rank {rank}"
            order = (list(Role).index(role), math.inf if pd.isna(rank) else rank)
            found[node, pid] = order, {"node": node, "pid": int(pid), "role": role, "name": name}
    return [process for _, process in sorted(found.values(), key=lambda pair: pair[0])]


def timeline(tables: dict[str, pd.DataFrame], most: int = _MOST_FIGURES) -> dict[str, Any] | None:
    """Lanes of whole percentages, over rates of use. Bins are merged to keep to `most` figures."""
    usage = tables["usage"]
    lanes = named_processes(tables["processes"], tables["activities"])
    if usage.empty or not lanes:
        return None
    used = {
        axis: [k for k in keys if tables[axis][k].sum() > 0] for axis, (_, keys) in AXES.items()
    }
    fine_s, end_s = float((usage.end_s - usage.start_s).max()), float(usage.end_s.max())
    fine_bins = usage.start_s.nunique()
    figures = len(lanes) * sum(map(len, used.values())) + usage.node.nunique() * len(USAGE)
    merged = math.ceil(fine_bins / max(most // figures, 1))
    bins, step_s = math.ceil(fine_bins / merged), fine_s * merged
    spans_s = np.diff(np.minimum(np.arange(bins + 1) * step_s, end_s))

    def total(rows: pd.DataFrame, column: str) -> Series:
        index = (rows.start_s.to_numpy() / fine_s).round().astype(int) // merged
        return np.bincount(index, rows[column].to_numpy(), bins).astype(float)

    for axis, keys in used.items():
        rows_of = tables[axis].groupby(["node", "pid"]).indices
        for lane in lanes:
            rows = tables[axis].iloc[rows_of.get((lane["node"], lane["pid"]), [])]
            seconds = np.array([total(rows, key) for key in keys])
            # An executor's task slots add up to more than the bin's length.
            shares = ratio(seconds, np.maximum(seconds.sum(axis=0), spans_s))
            # Rounding the running total keeps a full bin at exactly 100.
            percents = np.diff((shares.cumsum(axis=0) * 100).round(), axis=0, prepend=0)
            lane[axis] = percents.astype(int).tolist()

    def rates(rows: pd.DataFrame) -> dict[str, list[float]]:
        # The last bin may be a sliver, into which a whole tick's traffic falls.
        lengths_s = np.maximum(spans_s, fine_s)
        return {
            "cores": (total(rows, "cpu_s") / lengths_s).round(2).tolist(),
            **{
                f"{name}_per_s": (total(rows, name) / lengths_s).round().astype(int).tolist()
                for name in USAGE[2:]
            },
        }

    nodes = [{"node": name, **rates(rows)} for name, rows in usage.groupby("node", sort=False)]
    return {
        "step_s": step_s,
        "end_s": end_s,
        "keys": used,
        "lanes": lanes,
        "usage": [{"node": None, **rates(usage)}, *(nodes if len(nodes) > 1 else [])],
    }


def stretches(table: pd.DataFrame, keys: tuple[str, ...]) -> pd.DataFrame:
    """Runs of one process's bins in which the same key led, with the shares within each run."""
    leader = table[list(keys)].idxmax(axis=1)
    before = table[["node", "pid", "end_s"]].shift()
    continues = (
        (table.node == before.node)
        & (table.pid == before.pid)
        & (table.start_s == before.end_s)
        & (leader == leader.shift())
    )
    how = {"node": "first", "pid": "first", "leader": "first", "start_s": "min", "end_s": "max"}
    runs = table.assign(leader=leader).groupby((~continues).cumsum())
    seconds = runs[list(keys)].sum()
    return runs.agg(how).join(seconds.div(seconds.sum(axis=1), axis=0)).reset_index(drop=True)


def usage_rates(usage: pd.DataFrame) -> pd.DataFrame:
    """Each bin's cores and bytes a second. A last, shorter bin counts as a whole one."""
    step_s = (usage.end_s - usage.start_s).max()
    rates = {f"{name}_per_s": (usage[name] / step_s).round() for name in USAGE[2:]}
    return usage[["node", "start_s"]].assign(cores=(usage.cpu_s / step_s).round(2), **rates)

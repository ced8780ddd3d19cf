"""The run as plain tables, for views and for people."""

import sys

import numpy as np
import pandas as pd

from mlprobe.analyzers import timeline
from mlprobe.analyzers.flow_kinds import flow_kinds
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.model import Process
from mlprobe.analyzers.run import Run
from mlprobe.analyzers.stacks import Stack


def code_table(run: Run) -> pd.DataFrame:
    """Seconds of training under each stack and activity, for the workers and those they wait on."""
    start_s, end_s = map(run.grid.time_s, run.window)
    rows = []
    names: dict[int, tuple[str, ...]] = {}
    for process in run.processes:
        if (process.part_of or process).role in (
            "launcher",
            "other",
        ) and process not in run.counted:
            continue
        samples = process.samples
        first_s = max(start_s, run.grid.time_s(process.ready))
        starts_s, limits = samples.start_s.to_numpy(), (first_s, max(end_s, first_s))
        inside_s = (starts_s + samples.span_s.to_numpy()).clip(*limits) - starts_s.clip(*limits)
        times = np.bincount(samples["stack"], inside_s, len(process.stacks))
        for stack, seconds in zip(process.stacks, times, strict=True):
            rows += _stack_rows(process, stack, seconds, names)
    columns = "node pid role activity seconds file line function source call frames"
    return pd.DataFrame(rows, columns=columns.split())


def _frame_names(stack: Stack, known: dict[int, tuple[str, ...]]) -> tuple[str, ...]:
    """Outermost first. Processes share their stacks, so each is named only once."""
    if id(stack) not in known:
        known[id(stack)] = tuple(
            sys.intern(f"{frame.function} ({frame.file.rpartition('/')[2]}:{frame.line})")
            for frame in stack.frames
        )
    return known[id(stack)]


def _stack_rows(
    process: Process, stack: Stack, seconds: float, names: dict[int, tuple[str, ...]]
) -> list[tuple[object, ...]]:
    activities = process.label_activities[stack.label]
    leaf = stack.frames[-1]
    if seconds <= 0 or not activities.total():
        return []
    worker = process.part_of or process
    place = stack.site[-1] if stack.site else leaf
    call = "" if place == leaf else leaf.function
    frames = _frame_names(stack, names)
    return [
        (
            *(
                process.node,
                worker.pid,
                worker.role,
                activity,
                seconds * time / activities.total(),
            ),
            *(place.file, place.line, place.function, place.source, call, frames),
        )
        for activity, time in activities.items()
        # A Python worker's waits are its task thread's work.
        if time > 0.001 * activities.total() and (worker is process or activity != "idle")
    ]


def line_table(code: pd.DataFrame, run: Run) -> pd.DataFrame:
    """The hottest lines, each with its share of the time of the processes in that role."""
    time = {
        role: sum(
            p.alive[max(run.window.start, p.ready) : run.window.end].sum() * p.slots
            for p in run.processes
            if p.role == role
        )
        for role in set(code.role)
    }
    # A comprehension is a function of its own, on the same line as the one that holds it.
    line = [code.role, code.file, code.line, code.source, code.activity]
    lines = code.groupby([*line, code.function.where(code.source == "", "").rename("apart")])
    table = lines.agg(function=("function", "first"), seconds=("seconds", "sum"))
    table = table.reset_index().drop(columns="apart")
    table["share"] = ratio(table.seconds, table.role.map(time)).clip(max=1)
    # A server's or loader's wait for its next request tells nobody anything.
    waiting = (table.role != "worker") & table.activity.isin(["idle", "parameter_exchange"])
    return table[~waiting].sort_values("share", ascending=False, ignore_index=True)


def flow_table(run: Run) -> pd.DataFrame:
    flows = run.flows
    table = flows[["node", "local", "remote", "sent_bytes", "received_bytes"]].assign(
        pid=pd.array([owner.pid if owner else None for owner in flows.owner], dtype="Int64"),
        peer_node=flows.peer_node,
        kind=pd.Series(flow_kinds(flows, run.tasks), flows.index, dtype=object),
        loopback=flows.loopback.astype(bool),
        rtt_us=flows.rtt_us,
        retransmits=flows.retransmits,
        # A connection between two recorded processes has two rows. Totals take only the first.
        first_end=(flows.twin < 0) | (flows.twin > flows.index),
    )
    moved = table.sent_bytes + table.received_bytes
    return table.loc[
        moved[moved > 0].sort_values(ascending=False, kind="stable").index
    ].reset_index(drop=True)


def ledger_table(run: Run) -> pd.DataFrame:
    """The workers' time during training, by cell."""
    seconds = +run.cell_seconds()
    rows = [(*cell, time, time / seconds.total()) for cell, time in seconds.most_common()]
    return pd.DataFrame(rows, columns=["activity", "enclosing", "resource", "seconds", "share"])


def _peak_rss_bytes(processes: list[Process]) -> int:
    """At most: processes that were alive together may have peaked apart, and may share pages."""
    births = [(p.start_s, False, p.peak_rss_bytes) for p in processes]
    deaths = [(p.end_s, True, -p.peak_rss_bytes) for p in processes]
    return int(np.cumsum([change for *_, change in sorted(births + deaths)]).max(initial=0))


def node_table(run: Run) -> pd.DataFrame:
    """The machines. Agents that share one are listed as one."""
    rows = pd.DataFrame(
        {
            "node": node.header.node,
            "cores": node.header.cores,
            "quota_cores": node.quota_cores or np.nan,
            "memory_bytes": node.header.memory_bytes,
            "peak_rss_bytes": _peak_rss_bytes(node.processes) or np.nan,
            "kernel": node.header.kernel,
            "addresses": node.header.addresses,
            "complete": node.closed,
            "recording_cpu_s": np.nan if node.cost_cpu_s is None else node.cost_cpu_s,
        }
        for node in run.nodes
    )
    hosts = rows.groupby("node", sort=False)
    return (
        hosts.first()
        .assign(
            complete=hosts.complete.all(),
            recording_cpu_s=hosts.recording_cpu_s.sum(min_count=1),
            peak_rss_bytes=hosts.peak_rss_bytes.sum(min_count=1),
        )
        .reset_index()
    )


def view_tables(run: Run) -> dict[str, pd.DataFrame]:
    """The tables that only views and notebooks read."""
    return {
        "ledger": ledger_table(run),
        **{axis: timeline.axis_table(run, axis) for axis in timeline.AXES},
        "usage": timeline.usage_table(run),
        "nodes": node_table(run),
    }

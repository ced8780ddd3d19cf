"""Step one: a node's recording becomes compact series for each process and flow."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from mlprobe.analyzers import stacks
from mlprobe.analyzers.clock import Clock
from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.model import Node, Process
from mlprobe.analyzers.reduce_flows import FlowReducer
from mlprobe.analyzers.reduce_pieces import absorb, blank, thin
from mlprobe.analyzers.reduce_threads import ThreadReducer
from mlprobe.analyzers.spark.tasks import task_table
from mlprobe.recording.reader import Recording

# A process that lives for fewer bins is accounted for through its parent.
_FEWEST_BINS = 2
# What a child spends between its last reading and its exit is not the work of brief ones.
_LAST_MOMENTS_CPU_S = 0.5
# The stack samples that are kept to name lines: in the whole run, and at least for one process.
_SAMPLES_OF_ALL_NODES, _FEWEST_SAMPLES = 300_000, 60
# The part of a port's line rate that a transfer at full speed reaches.
_RDMA_EFFICIENCY = 0.9
_SEVERITY = {"ok": 0, "partial": 1, "off": 2}


def reduce(recording: Recording, grid: Grid, pieces: Iterable[Recording] | None = None) -> Node:
    """Without `pieces`, the recording holds its own samples."""
    clock = Clock(recording, grid)
    processes = _processes(recording, clock)
    lasting = _lasting(processes, grid)
    for process in lasting.values():
        process.series["alive"] = grid.spread(process.start_s, process.end_s)
    _add_usage(recording, clock, processes, lasting)
    _add_holdings(recording, clock, lasting)
    flows, flow_bins = _add_samples(recording, clock, pieces or [recording], processes, lasting)
    series = _node_series(recording, clock)
    for process in lasting.values():
        if "rdma" in process.libraries and "rdma" in series:
            process.series["rdma"] = np.minimum(series["rdma"], process.alive)

    outcome, cost, cgroup = recording["outcome"], recording["cost"], recording["cgroup"]
    return Node(
        header=recording.header,
        closed=recording.closed,
        exit_code=int(outcome.exit_code.iloc[0]) if len(outcome) else None,
        processes=list(processes.values()),
        flows=flows,
        flow_bins=flow_bins,
        series=series,
        sensors=_sensors(recording),
        links=_links(recording),
        quota_cores=cgroup.quota_millicores.min() / 1000 if len(cgroup) else None,
        cost_cpu_s=(cost.agent_cpu_us + cost.samplers_cpu_us).max() / 1e6 if len(cost) else None,
        tasks=task_table(recording.tables, float(clock.seconds(0))),
    )


def _add_samples(
    recording: Recording,
    whole: Clock,
    pieces: Iterable[Recording],
    processes: dict[int, Process],
    lasting: dict[int, Process],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    grid = whole.grid
    flows, meanings = FlowReducer(recording, processes, lasting), stacks.interpret(recording)
    most = max(_SAMPLES_OF_ALL_NODES / grid.nodes / max(len(lasting), 1), _FEWEST_SAMPLES)
    for process in lasting.values():
        process.series["gc"] = grid.zeros()
    for piece in pieces:
        clock = Clock(piece, grid)
        _add_collections(piece, clock, lasting)
        wires, threads = flows.add(piece, clock), ThreadReducer(piece, clock, meanings)
        first_s, last_s = clock.seconds([piece["ticks"].t_us.min(), piece.end_us])
        for serial, process in lasting.items():
            if not (process.start_s > last_s or process.end_s < first_s):
                threads.reduce(serial, part := blank(process), wires.get(process))
                thin(part, (process.end_s - process.start_s) / most)
                absorb(process, part)
    return flows.tables()


def _processes(recording: Recording, clock: Clock) -> dict[int, Process]:
    exits = dict(zip(recording["exits"].process, recording["exits"].t_us, strict=True))
    processes: dict[int, Process] = {}
    for t_us, serial, parent, pid, command, _, variables in recording["processes"].to_numpy():
        if process := processes.get(serial):  # an exec
            process.command, process.variables = command, variables
            continue
        start_s, end_s = clock.seconds([t_us, exits.get(serial, recording.end_us)])
        process = Process(recording.header.node, pid, command, variables, start_s, end_s)
        processes[serial] = process
        if parent in processes:
            process.parent = processes[parent]
            processes[parent].children.append(process)
    return processes


def _lasting(processes: dict[int, Process], grid: Grid) -> dict[int, Process]:
    return {
        serial: process
        for serial, process in processes.items()
        if process.end_s - process.start_s >= _FEWEST_BINS * grid.step_s
    }


def _rows_by_process(
    table: pd.DataFrame, wanted: dict[int, Process]
) -> Iterator[tuple[Process, Any]]:
    for serial, rows in table[table.process.isin(list(wanted))].groupby("process"):
        yield wanted[int(str(serial))], rows


def _add_usage(
    recording: Recording, clock: Clock, processes: dict[int, Process], lasting: dict[int, Process]
) -> None:
    peaks = recording["usage"].groupby("process").max()
    total_s = {}
    for serial, cpu_us, children_us, rss_bytes in zip(
        peaks.index, peaks.cpu_us, peaks.children_cpu_us, peaks.rss_bytes, strict=True
    ):
        process = processes[serial]
        process.cpu_s, process.peak_rss_bytes = cpu_us / 1e6, rss_bytes
        total_s[process] = (cpu_us + children_us) / 1e6
    # A child may have reaped its own children after its last reading.
    for process in reversed(processes.values()):
        below_s = sum(total_s.get(c, 0) for c in process.children if c.end_s <= process.end_s)
        total_s[process] = max(total_s.get(process, 0), process.cpu_s + below_s)

    for process in lasting.values():
        process.series["brief_children_cpu"] = clock.grid.zeros()
    for process, rows in _rows_by_process(recording["usage"], lasting):
        # Children too brief to sample still show, once reaped, in their parent's counter.
        times_s = clock.seconds(rows.t_us)
        reaped_s = rows.children_cpu_us.to_numpy() / 1e6
        for child in process.children:
            if "alive" in child.series:
                reaped_s = reaped_s - (times_s >= child.end_s) * total_s.get(child, 0)
        reaped_s = np.minimum.accumulate(reaped_s[::-1])[::-1].clip(0)
        steps_s = np.diff(reaped_s, prepend=0)
        ends = np.searchsorted(times_s, [c.end_s for c in process.children if "alive" in c.series])
        ends = ends[ends < len(steps_s)]
        steps_s[ends] = (steps_s[ends] - _LAST_MOMENTS_CPU_S).clip(0)
        process.series["brief_children_cpu"] = clock.increments(rows.t_us, steps_s.cumsum())


def _add_holdings(recording: Recording, clock: Clock, lasting: dict[int, Process]) -> None:
    gpus = recording["gpus"]
    for process, rows in _rows_by_process(recording["holdings"], lasting):
        for column in ("libraries", "pipes_read", "listening"):
            getattr(process, column).update(*rows[column])
        process.stdin_pipe, process.stdout_pipe = rows[["stdin_pipe", "stdout_pipe"]].iloc[-1]
        process.allowed_cores = int(rows.cores.iloc[-1])
        process.other_sockets = bool(rows.other_sockets.iloc[-1])
        if held := set().union(*rows.gpus):
            process.holds_gpu = True
            # CUDA opens every visible GPU. The busiest is the one that could hold the job back.
            busiest = gpus[gpus.gpu.isin(held)].groupby("t_us").busy_percent.max()
            if len(busiest):
                middles_s = (np.arange(clock.grid.bins) + 0.5) * clock.grid.step_s
                busy = np.interp(middles_s, clock.seconds(busiest.index), busiest.to_numpy())
                process.series["gpu_busy"] = busy / 100


def _add_collections(recording: Recording, clock: Clock, lasting: dict[int, Process]) -> None:
    for process, rows in _rows_by_process(recording["gc_samples"], lasting):
        collecting = np.zeros(len(clock.ticks_s), dtype=bool)
        collecting[clock.tick_of(rows.t_us)] = True
        process.series["gc"] += clock.time_where(collecting)


def _node_series(recording: Recording, clock: Clock) -> dict[str, Series]:
    host, cgroup, interfaces = recording["host"], recording["cgroup"], recording["interfaces"]
    series = {
        "ticks": clock.grid.count(clock.ticks_s, np.ones(len(clock.ticks_s))),
        "cpu": clock.increments(host.t_us, host.busy_us / 1e6),
        "throttled": clock.increments(cgroup.t_us, cgroup.throttled_us / 1e6),
        "sent_bytes": clock.grid.zeros(),
        "received_bytes": clock.grid.zeros(),
    }
    for _, rows in interfaces[interfaces.name != "lo"].groupby("name"):
        for column in ("sent_bytes", "received_bytes"):
            # Bonds and bridges count the same bytes again, so the busiest stands for the node.
            moved = clock.increments(rows.t_us, rows[column])
            series[column] = np.maximum(series[column], moved)
    for _, rows in recording["rdma"].groupby("port"):
        capacity = rows.speed_mbit.max() * 1e6 / 8 * _RDMA_EFFICIENCY
        sent, received = (
            clock.increments(rows.t_us, rows[c]) for c in ("sent_bytes", "received_bytes")
        )
        # Seconds for which the busiest port must have been sending or receiving.
        series["rdma"] = np.maximum(
            series.get("rdma", 0), ratio(np.maximum(sent, received), capacity)
        )
        series["rdma_sent_bytes"] = series.get("rdma_sent_bytes", 0) + sent
    recorded_s = clock.grid.spread(clock.seconds(0), clock.seconds(recording.end_us))
    series["recorded"] = ratio(recorded_s, clock.grid.step_s)
    return series


def _links(recording: Recording) -> pd.DataFrame:
    counters = recording["interfaces"]
    totals = (counters.sent_bytes + counters.received_bytes).groupby(counters.name)
    links = recording["links"]
    return links.assign(moved_bytes=links.name.map(totals.max() - totals.min()).fillna(0))


def _sensors(recording: Recording) -> pd.DataFrame:
    """Each sensor's worst state, with the reasons for it."""
    rows = []
    for name, reports in recording["sensors"].groupby("name", sort=False):
        state = max(reports.state, key=_SEVERITY.__getitem__)
        reasons = Counter(reports.reason[reports.state == state])
        rows.append((recording.header.node, name, state, " ".join(reasons) or None))
    return pd.DataFrame(rows, columns=["node", "name", "state", "reason"], dtype=object)

"""From a recording to a `Node`."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.reduce import stacks
from mlprobe.analyzers.reduce.clock import Clock
from mlprobe.analyzers.reduce.contents import contents_of
from mlprobe.analyzers.reduce.flows import FlowReducer
from mlprobe.analyzers.reduce.gpus import GpuReducer
from mlprobe.analyzers.reduce.inner_loops import loop_turns
from mlprobe.analyzers.reduce.memory import reduce_memory
from mlprobe.analyzers.reduce.model import Holdings, Machine, Node, Process, ProcessLifetime
from mlprobe.analyzers.reduce.pieces import Seen, added, thinned
from mlprobe.analyzers.reduce.settings import settings_of
from mlprobe.analyzers.reduce.stack_table import StackTable
from mlprobe.analyzers.reduce.steps import count_steps
from mlprobe.analyzers.reduce.tasks import spark_settings, tasks_and_jobs
from mlprobe.analyzers.reduce.threads import ThreadReducer
from mlprobe.analyzers.summary import Sensor
from mlprobe.recording.reader import Recording
from mlprobe.recording.schema import OTHER_GPU

# A process that lives for fewer bins is accounted for through its parent.
_FEWEST_BINS = 2
# What a child spends between its last reading and its exit is not the work of brief ones.
_LAST_MOMENTS_CPU_S = 0.5
# The stack samples that are kept to name lines: in the whole run, and at least for one process.
_SAMPLES_OF_ALL_NODES, _FEWEST_SAMPLES = 300_000, 60
# The part of a port's line rate that a transfer at full speed reaches.
_RDMA_EFFICIENCY = 0.9


def reduce(recording: Recording, grid: Grid, pieces: Iterable[Recording] | None = None) -> Node:
    """Without `pieces`, the recording holds its own samples."""
    clock = Clock(recording, grid)
    lives, parents = _lives(recording, clock)
    lasting = {
        serial: life
        for serial, life in lives.items()
        if life.end_s - life.start_s >= _FEWEST_BINS * grid.step_s
    }
    machine = _machine(recording, clock)
    holdings = dict.fromkeys(lasting, Holdings()) | dict(_holdings(recording, clock, machine))
    flows, meanings = FlowReducer(recording, lives, parents, lasting), stacks.interpret(recording)
    stack_table = StackTable(meanings)
    most = max(_SAMPLES_OF_ALL_NODES / grid.nodes / max(len(lasting), 1), _FEWEST_SAMPLES)
    seen: dict[int, Seen] = {}
    for piece in pieces or [recording]:
        its_clock = Clock(piece, grid)
        wires, threads = flows.add(piece, its_clock), ThreadReducer(piece, its_clock, stack_table)
        first_s, last_s = clock.seconds([piece["ticks"].t_us.min(), piece.end_us])
        for serial, life in lasting.items():
            if not (life.start_s > last_s or life.end_s < first_s):
                part = threads.reduce(serial, life.pid, holdings[serial], wires.get(serial))
                part = thinned(part, (life.end_s - life.start_s) / most)
                seen[serial] = added(seen[serial], part) if serial in seen else part

    brief_cpu = dict(_brief_children_cpu(recording, clock, lives, parents, lasting))
    settings = settings_of(recording)
    for serial in (serial for serial, part in seen.items() if part.jvm):
        settings[serial] = settings.get(serial, ()) + spark_settings(recording.tables)
    lives |= {
        serial: Process(
            **vars(lives[serial]) | vars(part),
            holdings=holdings[serial],
            brief_children_cpu=brief_cpu.get(serial, grid.zeros()),
            settings=settings.get(serial, ()),
        )
        for serial, part in seen.items()
    }
    outcome, cost, sensors = recording["outcome"], recording["cost"], list(_sensors(recording))
    outcome = outcome if len(outcome) else recording["aftermath"]
    saw_packets = any(sensor.name == "packets" and sensor.state != "off" for sensor in sensors)
    tasks, jobs = tasks_and_jobs(recording.tables, float(clock.seconds(0)))
    return Node(
        recording.header,
        recording.closed,
        int(outcome.exit_code.iloc[0]) if len(outcome) else None,
        machine,
        list(lives.values()),
        {lives[child]: lives[parent] for child, parent in parents.items()},
        *flows.tables(lives),
        links=_links(recording),
        tasks=tasks,
        jobs=jobs,
        task_failures=recording["spark_failures"].cause.tolist(),
        steps=dict(count_steps(recording, clock, lives, meanings, jobs)),
        packets=_packet_tables(recording, clock) if saw_packets else {},
        sensors=sensors,
        cost_cpu_s=(cost.agent_cpu_us + cost.samplers_cpu_us).max() / 1e6 if len(cost) else None,
        memory=reduce_memory(recording, clock, {serial: lives[serial] for serial in lasting}),
        contents=contents_of(recording),
        loop_turns=loop_turns(recording),
    )


def _packet_tables(recording: Recording, clock: Clock) -> dict[str, pd.DataFrame]:
    return {
        table: recording[table].assign(time_s=clock.seconds(recording[table].t_us))
        for table in ("datagrams", "messages", "packets")
    }


def _lives(recording: Recording, clock: Clock) -> tuple[dict[int, ProcessLifetime], dict[int, int]]:
    """The processes, and their parents, by serial number. Each is named by its last exec."""
    exits = dict(zip(recording["exits"].process, recording["exits"].t_us, strict=True))
    peaks = recording["usage"].groupby("process")[["cpu_us", "rss_bytes"]].max()
    used = dict(zip(peaks.index, peaks.to_numpy().tolist(), strict=True))
    lives: dict[int, ProcessLifetime] = {}
    parents = {}
    for t_us, serial, parent, pid, command, _, variables in recording["processes"].to_numpy():
        start_s, end_s = clock.seconds([t_us, exits.get(serial, recording.end_us)]).tolist()
        start_s = lives[serial].start_s if serial in lives else start_s
        cpu_us, rss_bytes = used.get(serial, (0, 0))
        node = recording.header.node
        lives[serial] = ProcessLifetime(
            node, pid, command, variables, start_s, end_s, cpu_us / 1e6, rss_bytes
        )
        if parent in lives:
            parents[serial] = parent
    return lives, parents


def _by_process(table: pd.DataFrame) -> Iterator[tuple[int, Any]]:
    return ((int(str(serial)), rows) for serial, rows in table.groupby("process"))


def _brief_children_cpu(
    recording: Recording,
    clock: Clock,
    lives: dict[int, ProcessLifetime],
    parents: dict[int, int],
    lasting: dict[int, ProcessLifetime],
) -> Iterator[tuple[int, Series]]:
    """Children too brief to sample still show, once reaped, in their parent's counter."""
    usage = recording["usage"]
    reaped_s = (usage.groupby("process").children_cpu_us.max() / 1e6).to_dict()
    below_s = dict.fromkeys(lives, 0.0)
    ended: dict[int, list[tuple[float, float]]] = {serial: [] for serial in lives}
    for child, parent in reversed(parents.items()):
        # A child may have reaped its own children after its last reading.
        total_s = lives[child].cpu_s + max(reaped_s.get(child, 0), below_s[child])
        below_s[parent] += total_s * (lives[child].end_s <= lives[parent].end_s)
        if child in lasting:
            ended[parent].append((lives[child].end_s, total_s))
    for serial, rows in _by_process(usage[usage.process.isin(list(lasting))]):
        times_s, totals_s = clock.seconds(rows.t_us), rows.children_cpu_us.to_numpy() / 1e6
        for end_s, total_s in ended[serial]:
            totals_s = totals_s - (times_s >= end_s) * total_s
        steps_s = np.diff(np.minimum.accumulate(totals_s[::-1])[::-1].clip(0), prepend=0)
        ends = np.searchsorted(times_s, [end_s for end_s, _ in ended[serial]])
        ends = ends[ends < len(steps_s)]
        steps_s[ends] = (steps_s[ends] - _LAST_MOMENTS_CPU_S).clip(0)
        yield serial, clock.increments(rows.t_us, steps_s.cumsum())


def _holdings(
    recording: Recording, clock: Clock, machine: Machine
) -> Iterator[tuple[int, Holdings]]:
    gpus = functools.cache(lambda: GpuReducer(recording, clock))  # most jobs hold none
    for serial, rows in _by_process(recording["holdings"]):
        libraries, pipes, held = (
            frozenset().union(*rows[column]) for column in ("libraries", "pipes_read", "gpus")
        )
        use = gpus().use(serial, held) if held or OTHER_GPU in libraries else None
        busy, last = use.busy if use else None, rows.iloc[-1]
        streams = last.stdin_pipe, last.stdout_pipe, bool(last.other_sockets)
        rdma = machine.rdma if "rdma" in libraries else None
        yield serial, Holdings(libraries, pipes, *streams, last.cores, use, busy, rdma)


def _machine(recording: Recording, clock: Clock) -> Machine:
    host, cgroup = recording["host"], recording["cgroup"]
    busy, sent = [], []
    for _, rows in recording["rdma"].groupby("port"):
        sent.append(clock.increments(rows.t_us, rows.sent_bytes))
        moved = np.maximum(sent[-1], clock.increments(rows.t_us, rows.received_bytes))
        busy.append(ratio(moved, rows.speed_mbit.max() * 1e6 / 8 * _RDMA_EFFICIENCY))
    allotted, on_allotted = frozenset(recording.header.allotted_cpus), recording["allotted_cpus"]
    # Without a cpuset, a job can take more cores than it was started on.
    if on_allotted.empty or recording["holdings"].cores.max() > len(allotted):
        allotted = frozenset()
    return Machine(
        allotted=allotted,
        allotted_cpu=(
            clock.increments(on_allotted.t_us, on_allotted.busy_us / 1e6) if allotted else None
        ),
        ticks=clock.grid.count(clock.ticks_s, np.ones(len(clock.ticks_s))),
        cpu=clock.increments(host.t_us, host.busy_us / 1e6),
        throttled=clock.increments(cgroup.t_us, cgroup.throttled_us / 1e6),
        quota_cores=cgroup.quota_millicores.min() / 1000 if len(cgroup) else None,
        rdma=np.max(busy, axis=0) if busy else None,
        rdma_sent_bytes=np.sum(sent, axis=0) if sent else None,
    )


def _links(recording: Recording) -> pd.DataFrame:
    counters = recording["interfaces"]
    totals = (counters.sent_bytes + counters.received_bytes).groupby(counters.name)
    links = recording["links"]
    return links.assign(moved_bytes=links.name.map(totals.max() - totals.min()).fillna(0))


def _sensors(recording: Recording) -> Iterator[Sensor]:
    """Each sensor's worst state, with the reasons for it."""
    for name, reports in recording["sensors"].groupby("name", sort=False):
        state = max(reports.state, key=["ok", "partial", "off"].index)
        reasons = " ".join(dict.fromkeys(reports.reason[reports.state == state]))
        yield Sensor(recording.header.node, str(name), state, reasons or None)

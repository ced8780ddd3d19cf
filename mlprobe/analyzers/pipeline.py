"""The stages in turn: reduce, merge, attribute, judge, and the summary of them all."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from msgspec.structs import replace

from mlprobe.analyzers import engines
from mlprobe.analyzers.attribute.attribution import Attribution, attribute
from mlprobe.analyzers.attribute.cells import Cell
from mlprobe.analyzers.costs.build import costs_of
from mlprobe.analyzers.costs.stragglers import find_straggling
from mlprobe.analyzers.costs.table import Cost
from mlprobe.analyzers.findings import conclude
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.judge.ending import failed_before_training
from mlprobe.analyzers.judge.judgement import judge
from mlprobe.analyzers.judge.memory import Host, assess, node_row
from mlprobe.analyzers.merge import clocks
from mlprobe.analyzers.merge.datagrams import packet_table
from mlprobe.analyzers.merge.run import merge
from mlprobe.analyzers.merge.spark_names import stage_calls
from mlprobe.analyzers.reduce.event_log import reduce_log
from mlprobe.analyzers.reduce.model import Node, Process, ProcessLifetime
from mlprobe.analyzers.reduce.node import reduce
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.reduce.tasks import action_rows, spark_totals, stage_rows
from mlprobe.analyzers.summary import (
    Analysis,
    ClockOffset,
    Flow,
    Messages,
    Packets,
    ProcessRow,
    Summary,
    Training,
    rows_as,
    shares,
    timestamp,
)
from mlprobe.analyzers.tables import build, call_tree, code, inside, timeline
from mlprobe.analyzers.tables.gpus import gpu_rows
from mlprobe.analyzers.tables.memory import memory_tables
from mlprobe.analyzers.tables.messages import message_table
from mlprobe.analyzers.tables.steps import step_summary, step_table
from mlprobe.analyzers.vocabulary import EXCHANGES, Activity, Resource, Role, Section
from mlprobe.importers.spark_log import SparkLog
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.node_names import name_apart
from mlprobe.recording.pieces import read_outline, read_pieces

# Is told what is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]


def analyze(
    files: list[ChunkFile],
    engine: engines.Engine = engines.local,
    progress: Progress = lambda *_: None,
    step_loop: str | None = None,
    was_cut_short: bool = False,
) -> Analysis:
    """The exit code of a job that its caller has cut short says nothing about it."""
    renamed = name_apart(files)
    files = sorted(files, key=lambda file: (len(file.header.node), file.header.node))
    paths = [file.path for file in files]

    def each(doing: str, function: Callable[[Path], Any]) -> Iterable[Any]:
        progress(doing, 0, len(paths))
        for done, result in enumerate(engine(function, paths), 1):
            progress(doing, done, len(paths))
            yield result

    # The containers of a pod have one clock, and only loopback between them.
    first_of = {file.header.network: file.header.node for file in reversed(files)}
    clock_of = {file.header.node: first_of[file.header.network] for file in files}
    offsets = []
    if len(set(clock_of.values())) > 1:
        ends = each("Aligning clocks", clocks.flow_ends)
        names = (clock_of[file.header.node] for file in files)
        offsets = clocks.offsets([*zip(names, ends, strict=True)])
    leads_s = {offset.node: offset.ahead_s for offset in offsets}
    ahead_s = {name: leads_s[clock] for name, clock in clock_of.items() if leads_s.get(clock)}
    origin = min(file.header.started_at - ahead_s.get(file.header.node, 0) for file in files)
    end = max(file.ended_at - ahead_s.get(file.header.node, 0) for file in files)
    grid = Grid(origin, end - origin, len(files))

    nodes: list[Node] = []
    shared: dict[Stack, Stack] = {}
    reduce_file = partial(_reduce_file, grid, renamed, ahead_s, step_loop)
    for node in each("Reducing recordings", reduce_file):
        nodes.append(dataclasses.replace(node, exit_code=None) if was_cut_short else node)
        # Nodes mostly run the same code, so one copy of each stack saves most of their memory.
        own = {id(stack): stack for p in node.processes for stack in p.code.stacks.values()}
        copies = {key: shared.setdefault(stack, stack) for key, stack in own.items()}
        for stacks in (process.code.stacks for process in node.processes):
            stacks.update({serial: copies[id(stack)] for serial, stack in stacks.items()})
    progress("Following the waits", 0, 0)
    analysis = analyze_nodes(nodes, grid, offsets)
    notes = [file.damage for file in files if file.damage]
    if analysis.summary.steps_reason and any(node.header.step_loop for node in nodes):
        notes.append(f"--step: {analysis.summary.steps_reason}")
    return replace(analysis, notes=notes)


def _reduce_file(
    grid: Grid,
    renamed: dict[str, str],
    ahead_s: dict[str, float],
    step_loop: str | None,
    path: Path,
) -> Node:
    file = ChunkFile(path)
    file.header.node = renamed.get(path.name, file.header.node)
    file.header.step_loop = step_loop or file.header.step_loop
    file.header.started_at -= ahead_s.get(file.header.node, 0)
    outline = read_outline(file)
    return reduce(outline, grid, read_pieces(file, outline))


def analyze_spark_log(log: SparkLog) -> Analysis:
    node, grid = reduce_log(log)
    analysis = analyze_nodes([node], grid)
    # A log has no processes, and does not show what serialization was for or what traffic hid.
    summary = replace(analysis.summary, processes=[], serialization_within=None, overlap=None)
    return Analysis(
        summary,
        [],
        {name: analysis.tables[name] for name in ("ledger", "costs", "steps")},
        log.notes,
    )


def analyze_nodes(
    nodes: list[Node],
    grid: Grid,
    offsets: list[ClockOffset] | None = None,
) -> Analysis:
    run = merge(nodes, grid)
    attribution = attribute(run)
    if failed_before_training(attribution):
        run = run.without_training()
        attribution = attribute(run)
    straggling = find_straggling(attribution)
    costs, beside = costs_of(attribution, straggling)
    judgement = judge(attribution, costs, straggling)

    tables = {axis: timeline.axis_table(attribution, axis) for axis in timeline.AXES} | {
        "ledger": build.ledger_table(costs),
        "costs": call_tree.cost_table(costs, run),
        "flows": build.flow_table(attribution),
        "code": code.code_table(costs, beside, run),
        "sections": timeline.section_table(run),
        "steps": step_table(run),
        "usage": timeline.usage_table(run),
        "nodes": build.node_table(run),
    }
    lines = tables["lines"] = code.line_table(tables["code"], costs, run)
    hosts = assess(run)
    tables |= memory_tables(hosts, grid)
    packets = None
    if any(node.packets for node in nodes):
        sizes = packet_table(nodes, "messages")[list(Messages.__struct_fields__)]
        tables["messages"] = message_table(sizes.to_numpy().tolist())
        totals = [node.packets["packets"].max() for node in nodes if node.packets]
        count, dropped = (
            int(sum(t.fillna(0)[name] for t in totals)) for name in ("read", "dropped")
        )
        packets = Packets(count, dropped, rows_as(Messages, tables["messages"]))
    conclusions = conclude(Evidence(costs, attribution, judgement, hosts))
    cells = costs.by(lambda cost: cost.own.cell)
    sections = costs.where(_has_section).by(lambda cost: cost.own.stack.section)
    # Agents that share a host mostly have the same to say.
    sensors = dict.fromkeys(sensor for node in nodes for sensor in node.sensors)
    names = stage_calls(run).name
    stages = stage_rows(run.all_tasks, names)
    jobs = pd.concat([node.jobs for node in nodes])
    failures = [cause for node in nodes for cause in node.task_failures]
    overlap = attribution.overlap() if run.counted else None
    summary = Summary(
        exit_code=run.exit_code,
        restarts=run.restarts,
        complete=all(node.closed for node in nodes),
        started_at=timestamp(grid.origin) if grid.origin else None,
        wall_s=round(grid.wall_s, 3),
        training=Training(
            *(round(time_s, 3) for time_s in (*run.window.span, run.window.paused_s))
        ),
        workers=run.worker_count(),
        verdict=conclusions.verdict,
        phases=judgement.phases,
        stalls=judgement.stalls,
        causes=judgement.causes,
        **both_axes(cells),
        sections=shares(sections, Section) if sections and not run.executors else None,
        sections_seen=0.0 if run.executors else round(min(sections.total(), 1), 4),
        steps=step_summary(attribution),
        steps_reason=run.steps_reason,
        lines=code.workers_lines(lines),
        lines_reason=run.lines_reason,
        modules=inside.module_rows(costs),
        operators=inside.operator_rows(costs),
        arithmetic=inside.arithmetic_of(costs, run),
        settings=inside.setting_rows(run),
        memory=[node_row(host, grid) for host in hosts.values()],
        gpus=gpu_rows(run),
        serialization_within=_serialization_within(cells),
        overlap=None if overlap is None else round(overlap, 4),
        processes=[
            _process_row(life, attribution, hosts) for node in run.nodes for life in node.lives
        ],
        flows=rows_as(Flow, tables["flows"]),
        packets=packets,
        stages=stages,
        spark=spark_totals(stages, jobs, failures, action_rows(run.all_tasks, names, jobs)),
        what_if=[*judgement.what_ifs, *conclusions.what_ifs],
        findings=conclusions.findings,
        sensors=[*sensors, *clocks.clock_sensors(offsets or [])],
        clocks=offsets or [],
    )
    return Analysis(summary, nodes[0].header.command, tables, to_try=conclusions.to_try)


def _has_section(cost: Cost) -> bool:
    """Only Python's stacks show the parts of a loop."""
    frames = cost.own.stack.frames
    return bool(frames) and not frames[-1].in_jvm


def both_axes(seconds: Mapping[Cell, float]) -> dict[str, Any]:
    activities: Counter[Activity] = Counter()
    resources: Counter[Resource] = Counter()
    for cell, time_s in seconds.items():
        activities.update({cell.activity: time_s})
        resources.update({cell.resource: time_s})
    return {"activities": shares(activities, Activity), "resources": shares(resources, Resource)}


def _serialization_within(seconds: Counter[Cell]) -> dict[Activity, float] | None:
    """The share of the workers' time that is serialization beneath each other activity."""
    own = [(c.enclosing, s) for c, s in seconds.items() if c.activity is Activity.SERIALIZATION]
    return (
        {
            name: round(sum(s for around, s in own if around is name) / seconds.total(), 4)
            for name in (*EXCHANGES, Activity.INPUT)
        }
        if seconds
        else None
    )


def _process_row(
    life: ProcessLifetime, attribution: Attribution, hosts: dict[str, Host]
) -> ProcessRow:
    run, seconds, reasons, rank, slots = attribution.run, {}, [], None, None
    if isinstance(life, Process):
        # A process that lived wholly outside training is described by its whole life.
        during = run.window.bins if life.alive[run.window.bins].any() else slice(None)
        seconds = {cell: s[during].sum() for cell, s in attribution.ledgers[life].cells.items()}
        weighed = sorted(run.decisions[life].evidence, key=lambda evidence: -evidence.weight)
        reasons = [f"{evidence.role}: {evidence.reason}" for evidence in weighed]
        if run.role(life) is Role.WORKER:
            rank, slots = run.ranks[life], run.slots(life)
    return ProcessRow(
        node=life.node,
        pid=life.pid,
        command=life.command,
        role=run.role(life),
        role_evidence=reasons,
        rank=rank,
        slots=slots,
        cpu_s=round(life.cpu_s, 3),
        memory=hosts[life.node].use(life) if life.node in hosts else None,
        **both_axes(seconds),
    )

"""A run as a trace in the Trace Event format, which Perfetto opens."""

import gzip
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from mlprobe.analyzers.summary import Analysis, Summary, records
from mlprobe.analyzers.tables.catalog import tables_of
from mlprobe.analyzers.tables.timeline import AXES, named_processes, stretches, usage_rates
from mlprobe.analyzers.tables.traffic import flow_rates
from mlprobe.analyzers.vocabulary import Section
from mlprobe.errors import MlprobeError, printable
from mlprobe.importers.traces.files import OUR_MARK
from mlprobe.recording.ownership import marked_with
from mlprobe.views.files import write_own

Event = dict[str, Any]

# Nodes reuse each other's pids, so the trace has its own: a node is one of its processes.
_JOB = 1
_PAST_ALL_PIDS = 1 << 22  # of Linux, and so of another trace
_AXES = AXES | {"sections": ("section", tuple(map(str, Section)))}
_COUNTERS = {
    "cores": "CPU cores",
    "sent_bytes_per_s": "sent bytes/s",
    "received_bytes_per_s": "received bytes/s",
    "loopback_bytes_per_s": "loopback bytes/s",
}


class OtherTrace(msgspec.Struct, rename="camel"):
    """Its times are microseconds since its base. PyTorch's base moves every three months."""

    trace_events: list[msgspec.Raw]
    base_time_nanoseconds: int = 0


def read_other(paths: list[Path]) -> OtherTrace:
    """Other tools' traces as one, with their events as they were written."""
    traces = []
    for path in paths:
        try:
            content = path.read_bytes()
            content = gzip.decompress(content) if path.suffix == ".gz" else content
            traces.append(msgspec.json.decode(content, type=OtherTrace))
        except (msgspec.DecodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise MlprobeError(
                f"{path} is no whole trace in the Trace Event format: {error}"
            ) from None
    if len(bases := {trace.base_time_nanoseconds for trace in traces}) > 1:
        raise MlprobeError("those traces count their times from different bases. Give one of them.")
    events = [event for trace in traces for event in trace.trace_events]
    return OtherTrace(events, max(bases, default=0))


def write_trace(
    analysis: Analysis, path: Path, other: OtherTrace | None = None, named: bool = False
) -> Path:
    """Times are Unix time, or on the clock of the `other` trace, whose events are kept."""
    tables = tables_of(analysis)
    groups = {node: number for number, node in enumerate(tables["nodes"].node, _JOB + 1)}
    tracks = itertools.count(_JOB + 1 + len(groups))
    events = [
        _name("process", "job", _JOB),
        *(_name("process", node, number) for node, number in groups.items()),
        *_job(analysis.summary, tracks),
        *_stages(tables["stages"], tracks),
        *_processes(tables, groups, tracks),
        *_usage(tables["usage"], groups),
        *_steps(analysis.summary, tables, groups, tracks),
        *_memory(analysis.summary, tables, groups),
        *_flows(tables),
    ]
    other = other or OtherTrace([])
    started_at = analysis.summary.started_unix_s
    origin_us = round(started_at * 1e6) - other.base_time_nanoseconds // 1000 if started_at else 0
    first_id = _PAST_ALL_PIDS if other.trace_events else 0
    for event in events:
        for key, shift in (("ts", origin_us), ("pid", first_id), ("tid", first_id)):
            if key in event:
                event[key] += shift
    trace = {
        **OUR_MARK,
        "baseTimeNanoseconds": other.base_time_nanoseconds,
        "traceEvents": [*events, *other.trace_events],
    }
    is_ours = marked_with(msgspec.json.encode(OUR_MARK).removesuffix(b"}"))
    return write_own(path, msgspec.json.encode(trace), is_ours, named)


def _name(what: str, name: str, group: int, track: int | None = None) -> Event:
    place = {"pid": group, "tid": group if track is None else track}
    return {"ph": "M", "name": f"{what}_name", **place, "args": {"name": printable(name)}}


def _slice(name: str, span: dict[str, Any], group: int, track: int, args: dict[str, Any]) -> Event:
    start_us, end_us = round(span["start_s"] * 1e6), round(span["end_s"] * 1e6)
    when = {"ts": start_us, "dur": end_us - start_us}
    return {"ph": "X", "name": printable(name), "pid": group, "tid": track, **when, "args": args}


def _job(summary: Summary, tracks: Iterator[int]) -> Iterator[Event]:
    verdict = {
        "headline": printable(summary.verdict.headline),
        "confidence": summary.verdict.confidence,
    }
    if summary.training.end_s:
        yield _name("thread", "training", _JOB, track := next(tracks))
        yield _slice("training", summary.training.as_dict(), _JOB, track, verdict)
    if phases := summary.phases:
        yield _name("thread", "phases", _JOB, track := next(tracks))
        for phase in phases:
            args = {"headline": printable(phase.headline)}
            yield _slice(phase.bottleneck, phase.as_dict(), _JOB, track, args)


def _stages(stages: pd.DataFrame, tracks: Iterator[int]) -> Iterator[Event]:
    """Slices on one track must nest, so stages that overlap go on different ones."""
    free_from: dict[int, float] = {}
    for stage in records(stages.dropna(subset=["start_s", "end_s"]).sort_values("start_s")):
        track = next((t for t, end_s in free_from.items() if end_s <= stage["start_s"]), None)
        if track is None:
            yield _name("thread", "Spark stages", _JOB, track := next(tracks))
        free_from[track] = stage["end_s"]
        args = {key: value for key, value in stage.items() if value is not None}
        yield _slice(f"stage {stage['id']} {stage['name'] or ''}".strip(), stage, _JOB, track, args)


def _processes(
    tables: dict[str, pd.DataFrame], groups: dict[str, int], tracks: Iterator[int]
) -> Iterator[Event]:
    track_of = {}
    with_sections = set(zip(tables["sections"].node, tables["sections"].pid, strict=True))
    for process in named_processes(tables["processes"], tables["activities"]):
        node, pid = process["node"], process["pid"]
        for axis, (word, _) in _AXES.items():
            if axis == "sections" and (node, pid) not in with_sections:
                continue
            track = track_of[axis, node, pid] = next(tracks)
            yield _name("thread", f"{process['name']} {word}", groups[node], track)
    for axis, (_, keys) in _AXES.items() if track_of else ():
        for run in records(stretches(tables[axis], keys)) if len(tables[axis]) else ():
            shares = {key: round(run[key], 3) for key in keys if run[key] >= 0.0005}
            if known := track_of.get((axis, run["node"], run["pid"])):
                yield _slice(run["leader"], run, groups[run["node"]], known, shares)


def _usage(usage: pd.DataFrame, groups: dict[str, int]) -> Iterator[Event]:
    if usage.empty:
        return
    rates = usage_rates(usage)
    for column, name in _COUNTERS.items():
        for node, rows in rates.groupby("node", sort=False):
            yield from _counter(name, groups[str(node)], rows.start_s, rows[column])


def _steps(
    summary: Summary, tables: dict[str, pd.DataFrame], groups: dict[str, int], tracks: Iterator[int]
) -> Iterator[Event]:
    if not summary.steps:
        return
    names = _names(tables, "steps")
    for (node, pid), rows in tables["steps"].groupby(["node", "pid"], sort=False, dropna=False):
        group, name = groups.get(str(node), _JOB), names.get((node, pid), "job")
        yield _name("thread", f"{name} steps", group, track := next(tracks))
        for row in records(rows):
            args = {"unit": summary.steps.unit, "count": row["count"], "step_s": row["step_s"]}
            yield _slice("step" if row["count"] == 1 else "steps", row, group, track, args)
        yield from _counter(f"{name} step ms", group, rows.start_s, (rows.step_s * 1e3).round(3))
    if summary.steps.slowest:
        yield _name("thread", "slowest steps", _JOB, track := next(tracks))
    free_from_s = 0.0
    for step in sorted(summary.steps.slowest, key=lambda step: step.start_s):
        end_s = step.start_s + step.duration_s
        span = {"start_s": max(step.start_s, free_from_s), "end_s": max(end_s, free_from_s)}
        free_from_s = span["end_s"]
        args = {
            key: printable(value) if isinstance(value, str) else value
            for key, value in step.as_dict().items()
            if value is not None
        }
        yield _slice(f"step {step.index}", span, _JOB, track, args)


def _memory(
    summary: Summary, tables: dict[str, pd.DataFrame], groups: dict[str, int]
) -> Iterator[Event]:
    for node, rows in tables["memory"].groupby("node"):
        yield from _counter("memory bytes", groups[str(node)], rows.start_s, rows.job_bytes)
        yield from _counter("memory limit bytes", groups[str(node)], rows.start_s, rows.limit_bytes)
    names = _names(tables, "process_memory")
    for (host, pid), rows in tables["process_memory"].groupby(["node", "pid"]):
        name = f"{names.get((host, pid), pid)} memory bytes"
        yield from _counter(name, groups[str(host)], rows.start_s, rows.held_bytes)
    for memory in summary.memory:
        if kill := memory.oom_kill:
            at = {"pid": groups.get(memory.node, _JOB), "ts": round(kill.at_s * 1e6), "s": "p"}
            args = {key: value for key, value in kill.as_dict().items() if value is not None}
            yield {"ph": "i", "name": "out-of-memory kill", **at, "args": args}


def _names(tables: dict[str, pd.DataFrame], among: str) -> dict[tuple[Any, Any], str]:
    found = named_processes(tables["processes"], tables[among])
    return {(process["node"], process["pid"]): process["name"] for process in found}


def _counter(name: str, group: int, starts_s: pd.Series, values: pd.Series) -> Iterator[Event]:
    changed = values != values.shift()
    for start_s, value in zip(starts_s[changed].tolist(), values[changed].tolist(), strict=True):
        at = {"pid": group, "ts": round(start_s * 1e6)}
        yield {"ph": "C", "name": name, **at, "args": {"value": value}}


def _flows(tables: dict[str, pd.DataFrame]) -> Iterator[Event]:
    for name, start_s, rate in flow_rates(tables):
        at = {"pid": _JOB, "ts": round(start_s * 1e6)}
        yield {"ph": "C", "name": f"{name} bytes/s", **at, "args": {"value": rate}}

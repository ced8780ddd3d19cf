"""Puts traces beside the recording of the same run, on its clock."""

from dataclasses import replace as changed
from datetime import datetime

from msgspec.structs import replace

from mlprobe.analyzers.judge.confidence import TRACE_IS_BLIND
from mlprobe.analyzers.summary import Analysis, FindingRow, ProcessRow, Summary, timestamp
from mlprobe.analyzers.traces.analysis import analyze_traces, is_date
from mlprobe.analyzers.traces.reduce import Worker
from mlprobe.analyzers.vocabulary import Bottleneck, Confidence
from mlprobe.errors import MlprobeError
from mlprobe.units import brief, duration


class OtherRun(MlprobeError):
    pass


def joined(recorded: Analysis, pieces: list[Worker]) -> Analysis:
    """The recording has the whole run, so its verdict stands unless the trace's is surer."""
    run = recorded.summary
    origin_s = datetime.fromisoformat(run.started_at).timestamp() if run.started_at else 0.0
    placed, problems = [], []
    for piece in pieces:
        try:
            placed.append(_placed(piece, run, origin_s))
        except OtherRun as error:
            problems.append(str(error))
    if not placed:
        raise OtherRun(f"{problems[0]}\nReport on the trace and on the recording separately.")
    traced = analyze_traces(placed, origin_s)
    trace, kinds = traced.summary, {finding.kind for finding in run.findings}
    # Their shares are of the few steps that were traced, and not of the whole run.
    findings = run.findings + [
        replace(found, message=f"In the traced steps: {found.message}")
        for found in trace.findings
        if found.kind not in kinds
    ]
    whole = replace(
        run,
        **_verdict(run, trace, findings),
        gpu_time=trace.gpu_time,
        trace=trace.trace,
        findings=findings,
        sensors=[*run.sensors, trace.sensors[0]],
    )
    tables = traced.tables | recorded.tables
    if trace.steps and not run.steps:
        whole = replace(whole, steps=trace.steps, steps_reason=None)
        tables["steps"] = traced.tables["steps"]
    left_out = [f"Left out: {problem}" for problem in dict.fromkeys(problems)]
    return Analysis(whole, recorded.command, tables, [*recorded.notes, *left_out, *traced.notes])


def _placed(piece: Worker, run: Summary, origin_s: float) -> Worker:
    """As its process in the recording, with that node's clock put right."""
    source = piece.source
    began_s = piece.traced.starts[0] if piece.traced.length else source.origin_s
    if not is_date(began_s):
        raise OtherRun(f"{source.path} has no date in it, so it cannot be put on the run's clock.")
    process = _process_of(piece, run)
    ahead_s = sum(clock.ahead_s for clock in run.clocks if process and clock.node == process.node)
    traced = piece.traced.shifted(-ahead_s - origin_s)
    if not traced.length or traced.ends[-1] < 0 or traced.starts[0] > (run.wall_s or 0):
        raise OtherRun(
            f"{source.path} is of another run: it began at {timestamp(began_s)}, and the"
            f" recording has {brief(run.wall_s or 0)} from {run.started_at}."
        )
    if not process:
        on_host = f" on {source.host}" if source.host else ""
        raise OtherRun(
            f"{source.path} is of another run or node: its process, pid {source.pid}"
            f"{on_host}, is not in the recording."
        )
    times = {
        name: getattr(piece, name).assign(
            start_s=lambda rows: rows.start_s - ahead_s, end_s=lambda rows: rows.end_s - ahead_s
        )
        for name in ("steps", "collectives")
    }
    rank = process.rank if source.rank is None else source.rank
    return changed(
        piece,
        source=changed(source, host=process.node, pid=process.pid, rank=rank),
        traced=piece.traced.shifted(-ahead_s),
        split=piece.split.shifted(-ahead_s),
        **times,
    )


def _process_of(piece: Worker, run: Summary) -> ProcessRow | None:
    source = piece.source
    same_pid = [process for process in run.processes if process.pid == source.pid]
    if same_pid:  # nodes may each have that pid
        return max(same_pid, key=lambda p: (p.node == source.host, p.rank == source.rank))
    # In a container, a process has another pid and host name than it has outside.
    contained = source.host and all(process.node != source.host for process in run.processes)
    same_rank = [p for p in run.processes if p.rank is not None and p.rank == source.rank]
    return same_rank[0] if contained and same_rank else None


def _verdict(run: Summary, trace: Summary, findings: list[FindingRow]) -> dict[str, object]:
    own, other = run.verdict, trace.verdict
    if other.bottleneck is Bottleneck.UNKNOWN:
        return {}
    when = f"{duration(trace.training.start_s or 0)} to {duration(trace.training.end_s or 0)}"
    line = f"The trace, from {when}: {other.headline}"
    same_culprit = own.pid == other.pid or None in (own.pid, other.pid)
    if other.bottleneck is own.bottleneck and same_culprit:
        return {"verdict": replace(own, evidence=[line, *own.evidence, *other.evidence[:1]])}
    surer = own.confidence is Confidence.LOW and other.confidence is not Confidence.LOW
    # How the job ended matters more than how a few of its steps went.
    ended_badly = any(f.stacks for f in run.findings) or any(node.oom_kill for node in run.memory)
    if (surer or own.bottleneck is Bottleneck.UNKNOWN) and not ended_badly:
        doubt = f"This is of the trace, from {when}. The recording alone says: {own.headline}"
        doubts = [doubt, *(sentence for sentence in other.doubts if sentence != TRACE_IS_BLIND)]
        kind = None if other.finding is None else trace.findings[other.finding].kind
        finding = next((n for n, found in enumerate(findings) if found.kind == kind), None)
        return {"verdict": replace(other, doubts=doubts, finding=finding), "causes": trace.causes}
    confidence = Confidence.MEDIUM if own.confidence is Confidence.HIGH else own.confidence
    return {"verdict": replace(own, confidence=confidence, doubts=[line, *own.doubts])}

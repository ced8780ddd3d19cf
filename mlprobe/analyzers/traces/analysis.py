"""Traces as an `Analysis`."""

from pathlib import Path

import numpy as np
import pandas as pd

from mlprobe.analyzers import summary
from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.engines import Engine
from mlprobe.analyzers.findings import conclude
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.judge.confidence import TRACE_IS_BLIND
from mlprobe.analyzers.judge.judgement import judge
from mlprobe.analyzers.pipeline import Progress, both_axes
from mlprobe.analyzers.tables.call_tree import cost_table
from mlprobe.analyzers.traces import stand_in
from mlprobe.analyzers.traces.costs import TracedTime
from mlprobe.analyzers.traces.ranks import workers_of
from mlprobe.analyzers.traces.reduce import Worker, reduce_file
from mlprobe.analyzers.traces.steps import NO_STEPS, step_summary
from mlprobe.analyzers.traces.team import Team
from mlprobe.analyzers.traces.waits import waits_of
from mlprobe.analyzers.vocabulary import Role, TracePart
from mlprobe.errors import MlprobeError
from mlprobe.importers.traces.kinds import ON_GPU, OPERATORS, EventKind
from mlprobe.units import plural

_MOST_NAMES = 20
# Before 2001 or after 2286, a clock does not count from 1970.
_DATES_S = (1e9, 1e10)


def read_traces(
    paths: list[Path], engine: Engine, progress: Progress
) -> tuple[list[Worker], dict[Path, MlprobeError]]:
    """Each file's workers, and why the other files have none."""
    pieces, problems = [], {}
    progress("Reading traces", 0, len(paths))
    for done, (path, result) in enumerate(zip(paths, engine(reduce_file, paths), strict=True), 1):
        progress("Reading traces", done, len(paths))
        if isinstance(result, MlprobeError):
            problems[path] = result
        else:
            pieces += result
    return pieces, problems


def is_date(moment_s: float) -> bool:
    return _DATES_S[0] < moment_s < _DATES_S[1]


def analyze_traces(pieces: list[Worker], origin_s: float | None = None) -> summary.Analysis:
    """Times count from `origin_s`, or else from the first traced moment."""
    notes = _damage(pieces)
    workers = workers_of(pieces, notes)
    team = Team(workers, waits_of(workers))
    ahead_s = team.waits.ahead_s
    starts = [w.traced.starts[0] - ahead for w, ahead in zip(workers, ahead_s, strict=True)]
    origin_s = float(min(starts)) if origin_s is None else origin_s
    ranks = [_rank(team, number, origin_s) for number in range(len(workers))]
    start_s, end_s = min(r.start_s for r in ranks), max(r.end_s for r in ranks)
    step_table = _step_table(team, origin_s)
    unit = next(filter(None, (worker.step_unit for worker in workers)), None)
    steps = step_summary(unit, step_table) if unit and len(step_table) else None
    time = TracedTime(team)
    run = stand_in.run_of(team, time, steps)
    costs = time.costs(run.processes)
    attribution = stand_in.attribution_of(run, costs)
    judgement = judge(attribution, costs, stand_in.straggling_of(team, run, costs))
    conclusions = conclude(Evidence(costs, attribution, judgement, memory={}))
    collectives = _collective_table(team, origin_s)
    kernels, operators = _names(team, *ON_GPU), _names(team, *OPERATORS)
    gaps = " ".join(notes) or None
    whole = summary.Summary(
        complete=all(worker.source.complete for worker in workers),
        started_at=summary.timestamp(origin_s) if is_date(origin_s) else None,
        wall_s=end_s,
        training=summary.Training(max(start_s, 0), end_s),
        workers=len(workers),
        verdict=conclusions.verdict,
        causes=judgement.causes,
        **both_axes(attribution.seconds),
        steps=steps,
        steps_reason=None if steps else NO_STEPS,
        processes=_processes(team, attribution),
        gpu_time=[_gpu_time(worker) for worker in workers if worker.gpu],
        trace=summary.Traced(
            world_size=team.world_size,
            late_rank=None if team.late is None else workers[team.late].source.rank,
            parts=summary.shares(team.parts, TracePart),
            ranks=ranks,
            kernels=summary.rows_as(summary.Costliest, kernels.head(_MOST_NAMES)),
            operators=summary.rows_as(summary.Costliest, operators.head(_MOST_NAMES)),
            collectives=_collective_rows(team),
        ),
        findings=conclusions.findings,
        sensors=[
            summary.Sensor(None, "pytorch_trace", "partial" if gaps else "ok", gaps),
            *summary.unread(TRACE_IS_BLIND),
        ],
    )
    tables = {
        "steps": step_table.drop(columns="process"),
        "costs": cost_table(costs, run),
        "collectives": collectives,
        "kernels": kernels,
        "operators": operators,
    }
    return summary.Analysis(whole, [], tables, notes)


def _damage(pieces: list[Worker]) -> list[str]:
    notes = []
    for source in dict.fromkeys(piece.source for piece in pieces):
        if not source.complete:
            notes.append(f"{source.path} was cut short, and is read as far as it goes.")
        if source.damaged:
            notes.append(f"Left out of {source.path}: {plural(source.damaged, 'damaged value')}.")
    return notes


def _first_of_each_process(team: Team) -> list[int]:
    first: dict[object, int] = {}
    for number, worker in enumerate(team.workers):
        first.setdefault(worker.source, number)
    return list(first.values())


def _processes(team: Team, attribution: Attribution) -> list[summary.ProcessRow]:
    ledgers = list(attribution.ledgers.values())
    return [
        summary.ProcessRow(
            node=(source := team.workers[number].source).host,
            pid=source.pid,
            role=Role.WORKER,
            role_evidence=["worker: it wrote a trace"],
            rank=source.rank,
            slots=1,
            **both_axes({cell: s.sum() for cell, s in ledgers[number].cells.items()}),
        )
        for number in _first_of_each_process(team)
    ]


def _gpu_time(worker: Worker) -> summary.GpuTime:
    seconds = {name: round(time_s, 9) for name, time_s in worker.gpu.items()}
    return summary.GpuTime(rank=worker.source.rank, device=worker.device, **seconds)


def _rank(team: Team, number: int, origin_s: float) -> summary.TracedRank:
    worker, ahead_s = team.workers[number], team.waits.ahead_s[number]
    return summary.TracedRank(
        rank=worker.source.rank,
        node=worker.source.host,
        pid=worker.source.pid,
        device=worker.device,
        start_s=round(float(worker.traced.starts[0]) - ahead_s - origin_s, 6) + 0.0,
        end_s=round(float(worker.traced.ends[-1]) - ahead_s - origin_s, 6),
        traced_s=round(worker.traced.length, 6),
        ahead_s=round(ahead_s, 6) + 0.0,
        parts=summary.shares(dict(team.seconds.iloc[number]), TracePart),
        caused_wait_s=round(team.caused_s[number], 6) if team.parts[TracePart.TRANSFER] else None,
    )


def _step_table(team: Team, origin_s: float) -> pd.DataFrame:
    tables = []
    for number in _first_of_each_process(team):
        source, steps = team.workers[number].source, team.workers[number].steps
        tables.append(
            (steps - team.waits.ahead_s[number] - origin_s).assign(
                count=1,
                step_s=steps.end_s - steps.start_s,
                node=source.host,
                pid=source.pid,
                rank=source.rank,
                process=number,
            )
        )
    table = pd.concat(tables, ignore_index=True).astype({"pid": "Int64", "rank": "Int64"})
    columns = ["node", "pid", "rank", "start_s", "end_s", "count", "step_s", "process"]
    return table.loc[table.step_s > 0, columns]


def _names(team: Team, *kinds: EventKind) -> pd.DataFrame:
    table = team.named(*kinds)
    table = table[table.total_s > 0]
    share = table.total_s / (team.traced_s * len(team.workers))
    return table.assign(total_s=table.total_s.round(9), share=share.round(4))


def _collective_table(team: Team, origin_s: float) -> pd.DataFrame:
    table = team.waits.table
    ranks = pd.array([worker.source.rank for worker in team.workers], "Int64")
    late = pd.Series(ranks[table.late.to_numpy(int)]).where(table.wait_s.notna())
    return table[["operation", "bytes", "group_size", "transfer_s", "wait_s"]].assign(
        rank=ranks[table.worker.to_numpy(int)],
        start_s=table.start_s - origin_s,
        end_s=table.end_s - origin_s,
        late_rank=late,
    )


def _collective_rows(team: Team) -> list[summary.Collectives]:
    def whole(value: float) -> int | None:
        return None if np.isnan(value) else round(value)

    rows = []
    for _, some in team.waits.table.groupby(["operation", "group_size"], dropna=False):
        split, waits = some.wait_s.notna().any(), some.wait_s.groupby(some.late).sum()
        rows.append(
            summary.Collectives(
                operation=some.operation.iloc[0],
                group_size=whole(some.group_size.iloc[0]),
                count=len(some),
                mean_bytes=whole(some.bytes.mean()),
                total_s=round((some.end_s - some.start_s).sum(), 6),
                transfer_s=round(some.transfer_s.sum(), 6) if split else None,
                wait_s=round(some.wait_s.sum(), 6) if split else None,
                late_rank=team.workers[waits.index[int(waits.argmax())]].source.rank
                if waits.any()
                else None,
            )
        )
    return sorted(rows, key=lambda row: -row.total_s)[:_MOST_NAMES]

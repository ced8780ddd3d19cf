"""The steps over time, their figures for the summary, and what the slowest were doing."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.platforms.rules import EXCHANGING, FrameKind
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.reduce.step_series import StepSeries
from mlprobe.analyzers.reduce.training_thread import share
from mlprobe.analyzers.summary import SlowStep, Steps
from mlprobe.analyzers.vocabulary import Activity, Resource, Section, Unit

_MOST_ROWS, _MOST_SLOW_ROWS = 500, 100  # for each worker
MOST_LISTED = 5
# A step is worth listing from this many times the median.
SLOW = 1.2
_DATA_PARALLEL = ("DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule")


def step_table(run: Run) -> pd.DataFrame:
    tables = []
    for process, series in run.steps.series.items() if run.steps else ():
        rows = series.stretches
        alone = rows.index.isin(_slow(series).index[:_MOST_SLOW_ROWS])
        parts = rows["first"] * _MOST_ROWS // series.count
        new = (parts.diff() != 0) | alone | np.roll(alone, 1)
        joined = rows.groupby(new.cumsum()).agg(
            {"start_s": "min", "end_s": "max", "count": "sum", "busy_s": "sum"}
        )
        joined = joined.assign(step_s=joined.pop("busy_s") / joined["count"])
        tables.append(
            joined.assign(node=process.node, pid=process.pid, rank=run.ranks.get(process))
        )
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, ignore_index=True).astype({"rank": "Int64"})
    return table[["node", "pid", "rank", "start_s", "end_s", "count", "step_s"]]


def step_summary(attribution: Attribution) -> Steps | None:
    run = attribution.run
    if not run.steps:
        return None
    every = run.steps.series.values()

    def median(figure: Callable[[StepSeries], float]) -> float:
        return float(f"{np.median([figure(series) for series in every]):.5g}")

    def agreed(values: Iterable[int | None]) -> int | None:
        known = [value for value in values if value is not None]
        return round(np.median(known)) if known else None

    per_s, line = median(lambda series: series.per_s), next(iter(every)).line
    moved = [_exchanged_bytes_per_s(run, process) for process in run.ranks]
    activities: Counter[Activity] = Counter()
    resources: Counter[Resource] = Counter()
    for cell, seconds in attribution.seconds.items():
        step_ms = 1000 * seconds / attribution.seconds.total() / per_s
        activities.update({cell.activity: step_ms})
        resources.update({cell.resource: step_ms})
    sees_flows = moved and not run.is_log and not run.sensor_is("flows", "off")
    # A group's mean hides its slow steps.
    timed_singly = all(series.timed_singly for series in every)
    return Steps(
        unit=str(run.steps.unit),
        count=run.steps.count,
        per_s=per_s,
        median_s=median(lambda series: series.step_s(0.5)),
        p95_s=median(lambda series: series.step_s(0.95)) if timed_singly else None,
        first_tenth_s=median(lambda series: series.mean_s(0, 0.1)),
        last_tenth_s=median(lambda series: series.mean_s(0.9, 1)),
        slowest=_slowest(attribution),
        at=line.place if line else None,
        done=agreed(series.done for series in every),
        total=agreed(series.total for series in every),
        samples_per_s=_samples_per_s(run.steps.series),
        passes_per_step=run.steps.passes_per_step,
        samples_per_pass=run.steps.samples_per_pass,
        bytes_per_step=round(np.median(moved) / per_s) if sees_flows else None,
        activities_ms={name: round(activities[name], 3) for name in Activity if activities},
        resources_ms={name: round(resources[name], 3) for name in Resource if resources},
    )


def _samples_per_s(workers: dict[Process, StepSeries]) -> float | None:
    """Ranks that split a model among them may all be given the same batch."""
    for process, series in workers.items():
        splits_data = any(setting.owner in _DATA_PARALLEL for setting in process.settings)
        if len(workers) > 1 and series.unit != Unit.MARK and not splits_data:
            return None
    rates = [one.per_s * one.samples_per_step for one in workers.values() if one.samples_per_step]
    # Ranks of which too little was seen do as the others do.
    return round(float(np.mean(rates)) * len(workers), 2) if rates else None


def _exchanged_bytes_per_s(run: Run, worker: Process) -> float:
    """An executor's Python processes are part of the worker, so what it hands them is left out."""
    if worker not in run.executors:
        return run.rate(run.traffic[worker].job_bytes)
    flows, pythons = run.flows, run.executors[worker].pythons
    others = flows[(flows.user == worker) & (flows.twin >= 0) & ~flows.peer.isin(pythons)]
    rows = run.flow_bins[run.flow_bins.flow.isin(others.index)]
    moved = np.bincount(rows.bin, rows.sent_bytes + rows.received_bytes, run.grid.bins)
    return run.rate(moved.astype(float))


def _slow(series: StepSeries) -> pd.DataFrame:
    """The steps that were timed alone, and were slow beyond doubt. The slowest comes first."""
    rows = series.stretches
    slow = (rows["count"] == 1) & (rows.busy_s - rows.error_s > SLOW * series.step_s(0.5))
    return rows[slow].sort_values("busy_s", ascending=False)


def _slowest(attribution: Attribution) -> list[SlowStep]:
    """Ranks that wait for each other are slow together. The one that waited least is named."""
    run = attribution.run
    assert run.steps
    found = [
        (row["busy_s"], row["start_s"], int(row["first"]), process)
        for process, series in run.steps.series.items()
        for row in _slow(series).head(2 * MOST_LISTED).to_dict("records")
    ]
    found.sort(key=lambda one: -one[0])
    listed: list[SlowStep] = []
    while found and len(listed) < MOST_LISTED:
        length_s, start_s, *_ = found[0]
        together = [
            one
            for one in found
            if min(one[1] + one[0], start_s + length_s) - max(one[1], start_s) >= length_s / 2
        ]
        found = [one for one in found if one not in together]
        length_s, start_s, first, process = min(together, key=lambda one: _waits(attribution, *one))
        listed.append(_described(run, process, first, start_s, length_s))
    return sorted(listed, key=lambda step: -step.duration_s)


def _waits(
    attribution: Attribution, length_s: float, start_s: float, _: int, process: Process
) -> float:
    """By its stacks, and by the ledger, whose bins may be far longer than a step."""
    times = process.code.stack_seconds(start_s, start_s + length_s)
    exchanging = share(times, lambda s: s.label.kind in {*EXCHANGING, FrameKind.MAY_EXCHANGE})
    first, last = attribution.run.grid.bin_of([start_s, start_s + length_s])
    waited_s = attribution.ledgers[process].cells.on(Resource.PEER)[first : last + 1].sum()
    return exchanging + min(waited_s / length_s, 1)


def _described(run: Run, process: Process, first: int, start_s: float, length_s: float) -> SlowStep:
    assert run.steps
    series = run.steps.series[process]
    sections: Counter[Section] = Counter()
    lines: Counter[Frame] = Counter()
    fetching_s = 0.0
    for stack, seconds in process.code.stack_seconds(start_s, start_s + length_s):
        sections.update({stack.section: seconds})
        lines.update(dict.fromkeys(stack.site[-1:], seconds))
        if series.unit == Unit.BACKWARD:
            fetching_s += seconds * (stack.section in (Section.DATA, Section.FORWARD))
        elif series.by_loop and stack.section is Section.DATA:
            fetching_s += seconds * (series.line in stack.frames)
    # A counter moves once the batch has come, or the forward pass is done.
    index = first + (fetching_s > length_s / 2) + max((series.done or 0) - series.count, 0)
    return SlowStep(
        int(index),
        round(start_s, 3),
        round(length_s, 4),
        str(sections.most_common(1)[0][0]) if sections else None,
        process.node or None,
        run.ranks.get(process),
        lines.most_common(1)[0][0].place if lines else None,
    )

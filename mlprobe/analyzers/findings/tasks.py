"""Findings about how Spark's work is cut into tasks, and what those spend on."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import LARGE, NOTICEABLE, Advice, Finding
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.merge.spark_names import stage_calls
from mlprobe.analyzers.platforms.rules import Tag
from mlprobe.analyzers.platforms.spark import OWN_PARTITIONS
from mlprobe.analyzers.reduce.tasks import STAGE, idle_slot_s, whole_tasks
from mlprobe.analyzers.vocabulary import Activity, Bottleneck
from mlprobe.units import duration, percent, plural, size

# A task is skewed if it takes this many times the stage's median, and is not alone in reading more.
_SKEW = 3
# Scheduling, deserializing and opening files cost a task tens of milliseconds. Spark's tuning guide
# expects tasks of 200 ms or more, and 2 or 3 of them for each core.
_TINY_TASK_S, _TASKS_PER_SLOT = 0.2, 3
# A task that moves more than this spends its time on its data, and fewer would each need more
# memory.
_TINY_TASK_BYTES = 1 << 20
_DEFAULT_SHUFFLE_PARTITIONS = 200


def _in_tasks(cost: Cost) -> bool:
    return cost.via is Via.OWN


def _is_parsing(cost: Cost) -> bool:
    return cost.own.activity is Activity.SERIALIZATION or cost.bottleneck is Bottleneck.INPUT


def _spills(cost: Cost) -> bool:
    return cost.has(Tag.SPILLS)


def _is_overhead(cost: Cost) -> bool:
    return cost.own.activity is not Activity.COMPUTE


def _idle_beside_tasks(unclaimed: Costs, share: float) -> Costs:
    """Slots that have no task while others work."""
    idle = unclaimed.where(lambda cost: cost.via is not Via.OWN)
    return idle.at_most(share, first=lambda cost: cost.via is Via.TURN)


def _moved_bytes(tasks: pd.DataFrame) -> pd.Series:
    return tasks.filter(regex="(read|written|input)_bytes").sum(axis=1)


def _is_tiny(stages: pd.DataFrame) -> pd.Series:
    return (stages.median_s < _TINY_TASK_S) & (stages.median_bytes < _TINY_TASK_BYTES)


def _stages(evidence: Evidence) -> pd.DataFrame:
    tasks = whole_tasks(evidence.run.tasks)
    moved = _moved_bytes(tasks)
    shuffled = tasks.local_read_bytes + tasks.remote_read_bytes
    tasks = tasks.assign(length_s=tasks.end_s - tasks.start_s, moved=moved, shuffled=shuffled)
    stages = tasks.groupby(STAGE)
    return stages.agg(
        action=("action", "first"),
        operators=("operators", "first"),
        tasks=("length_s", "size"),
        planned_tasks=("planned_tasks", "max"),
        median_s=("length_s", "median"),
        median_bytes=("moved", "median"),
        busy_s=("length_s", "sum"),
        shuffled_bytes=("shuffled", "sum"),
    ).assign(span_s=stages.end_s.max() - stages.start_s.min())


def _called(evidence: Evidence, row: pd.Series) -> str:
    """As in "stage 3 (ALS.fit at train.py:20)", for a row of a stage or of one of its tasks."""
    name = stage_calls(evidence.run).name[tuple(int(row[key]) for key in STAGE)]
    return f"stage {int(row.stage)} ({name})" if name else f"stage {int(row.stage)}"


def _has_own_partitions(stages: pd.DataFrame) -> pd.Series:
    """An estimator's first stages have the data's partitions. Its shuffles then make its own."""
    return stages.action.isin(list(OWN_PARTITIONS)) & (stages.shuffled_bytes > 0)


def _partition(
    evidence: Evidence, stage: pd.Series, remedy: str, saved: float | None, count: int
) -> Advice | None:
    """The remedy, unless an estimator or a window sets this stage's partitions."""
    if stage.action in OWN_PARTITIONS and stage.shuffled_bytes:
        remedy = OWN_PARTITIONS[stage.action]
    elif stage.planned_tasks == 1 and "Window" in str(stage.operators).split(","):
        remedy = "partition_window"
    return evidence.advise(remedy, saved, count=count, stage=int(stage.stage))


def _overhead(evidence: Evidence, stages: pd.DataFrame, slots: int) -> float:
    """The part of these stages' time that would go, with one task for each slot."""
    tasks = whole_tasks(evidence.run.tasks).set_index(STAGE)
    tasks = tasks[tasks.index.isin(stages.index)]
    length_s, moved = tasks.end_s - tasks.start_s, _moved_bytes(tasks)
    # The quickest tenth of a stage's tasks do next to nothing but what every task must.
    quickest_s = length_s.groupby(STAGE).quantile(0.1)
    # Where some tasks have far less data than others, the line through both shows what none takes.
    is_light = moved <= moved.groupby(STAGE).transform("quantile", 0.25)
    light_s, heavy_s, light_bytes, heavy_bytes = (
        figure.where(side).groupby(STAGE).median()
        for figure in (length_s, moved)
        for side in (is_light, ~is_light)
    )
    s_per_byte = ((heavy_s - light_s) / (heavy_bytes - light_bytes)).clip(lower=0)
    empty_s = (light_s - light_bytes * s_per_byte).where(heavy_bytes >= 2 * light_bytes)
    fixed_s = np.fmax(quickest_s, empty_s.clip(upper=stages.median_s))
    return float((fixed_s * (stages.tasks - slots)).sum() / stages.busy_s.sum())


def estimator_partitions(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """Each of its tasks sends a block to every other, so their number matters sooner than usual."""
    stages, slots = _stages(evidence), max(evidence.run.worker_count(), 1)
    many = stages.tasks > _TASKS_PER_SLOT * slots
    tiny = stages[_has_own_partitions(stages) & _is_tiny(stages) & many]
    share = tiny.busy_s.sum() / slots / evidence.run.window.length_s
    if share < NOTICEABLE:
        return
    found = unclaimed.at_most(share, first=_in_tasks)
    worst = tiny.reset_index().iloc[int(tiny.busy_s.argmax())]
    call = stage_calls(evidence.run).reindex(tiny.index).iloc[int(tiny.busy_s.argmax())]
    saved = found.share * (1 + _overhead(evidence, tiny, slots)) / 2
    yield Finding(
        found,
        f"{call['name']} cuts its data into {worst.tasks} partitions for {plural(slots, 'slot')}."
        f" Their {plural(int(tiny.tasks.sum()), 'task')} of about"
        f" {tiny.median_s.median() * 1000:.0f} ms each take {percent(found.share)} of training.",
        [_partition(evidence, worst, "coalesce", saved, slots)],
        place=call.place or None,
    )


def too_many_tasks(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    stages, slots = _stages(evidence), max(evidence.run.worker_count(), 1)
    many = stages.tasks > _TASKS_PER_SLOT**2 * slots
    tiny = stages[_is_tiny(stages) & many & ~_has_own_partitions(stages)]
    share = tiny.busy_s.sum() / slots / evidence.run.window.length_s
    if share < LARGE:
        return
    found = unclaimed.at_most(share, first=_in_tasks)
    worst = tiny.reset_index().iloc[int(tiny.busy_s.argmax())]
    # The setting decides only how many tasks read the shuffle of a query.
    partitions = evidence.job.values("Spark", "spark.sql.shuffle.partitions")
    by_setting = worst.shuffled_bytes and worst.tasks in (
        partitions or {_DEFAULT_SHUFFLE_PARTITIONS}
    )
    advice = evidence.advise(
        "fewer_shuffle_partitions" if by_setting else "coalesce",
        found.share * (1 + _overhead(evidence, tiny, slots)) / 2,
        count=slots,
        stage=int(worst.stage),
    )
    yield Finding(
        found,
        f"{plural(int(tiny.tasks.sum()), 'task')} of about {tiny.median_s.median() * 1000:.0f}"
        f" ms each take {percent(found.share)} of training, on {plural(slots, 'slot')}.",
        [advice],
    )


def too_few_tasks(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    run, stages = evidence.run, _stages(evidence)
    planned = stages[["tasks", "planned_tasks"]].max(axis=1)
    few = stages[(planned < run.worker_count()) & (stages.median_s > _TINY_TASK_S)]
    # What one task takes beyond the others is skew, which more partitions need not cure.
    unused_s = (few.median_s * (1 - few.tasks / max(run.worker_count(), 1))).clip(
        upper=idle_slot_s(run.tasks, run.worker_count())[few.index]
    )
    found = _idle_beside_tasks(unclaimed, unused_s.sum() / run.window.length_s)
    if found.share < LARGE:
        return
    worst = few.reset_index().iloc[int(unused_s.argmax())]
    count = _TASKS_PER_SLOT * run.worker_count()
    yield Finding(
        found,
        f"There {'is' if worst.tasks == 1 else 'are'} {plural(int(worst.tasks), 'task')} for"
        f" {run.worker_count()} slots in {_called(evidence, worst)}, which takes"
        f" {duration(worst.span_s)}.",
        [_partition(evidence, worst, "repartition", found.share, count)],
    )


def skew(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    tasks = whole_tasks(evidence.run.tasks)
    if tasks.empty:
        return
    tasks = tasks.assign(
        length_s=tasks.end_s - tasks.start_s,
        read_bytes=tasks.local_read_bytes + tasks.remote_read_bytes + tasks.input_bytes,
    )
    stages = tasks.groupby(STAGE)
    medians = stages[["length_s", "read_bytes"]].transform("median")
    # The first tasks on an executor are slow too, but all of them are, and with no more to read.
    longest = tasks.loc[stages.length_s.idxmax()]
    rest = tasks.drop(longest.index)
    others = rest.groupby(STAGE).agg(second_s=("length_s", "max"), others_end_s=("end_s", "max"))
    longest = longest.join(others, on=STAGE)
    medians = medians.loc[longest.index]
    skewed = longest[
        (longest.length_s > _SKEW * medians.length_s)
        & (
            (longest.read_bytes > _SKEW * medians.read_bytes)
            | (longest.length_s > _SKEW * longest.second_s)
        )
    ]
    alone_s = (skewed.end_s - skewed.others_end_s).clip(0).fillna(0)
    if not alone_s.any():
        return
    read_more = longest.read_bytes > _SKEW * medians.read_bytes
    skewed = skewed.assign(median_s=medians.length_s, read_more=read_more)
    task = skewed.iloc[int(alone_s.argmax())]
    yield Finding(
        _idle_beside_tasks(unclaimed, alone_s.sum() / evidence.run.window.length_s),
        f"One task of {_called(evidence, task)} took {duration(task.length_s)}, against a median"
        f" of {duration(task.median_s)}.",
        # A task that read no more than the others was slow for some other reason than its key.
        [evidence.advise("salt_key", evidence.saves("straggler"))] if task.read_more else [],
        str(task.host) or None,
    )


def spill(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    tasks = evidence.run.tasks
    if not (spilled := tasks.spilled_bytes.sum()):
        return
    # Spark does not time spills. Each is written and read back, much as a shuffle's blocks are.
    s_per_byte = float(ratio(tasks.shuffle_write_s.sum(), tasks.shuffle_written_bytes.sum()))
    in_tasks_s = tasks.run_s[tasks.spilled_bytes > 0].sum()
    share = min(2 * spilled * s_per_byte, in_tasks_s) / unclaimed.whole_s
    # Stacks show the time itself.
    in_tasks = unclaimed.where(_in_tasks)
    share = max(share, in_tasks.where(_spills).share)
    found = in_tasks.where(_spills)
    found += (in_tasks - found).at_most(share - found.share, first=_is_overhead)
    most = tasks.groupby(STAGE).spilled_bytes.sum().idxmax()
    worst = _stages(evidence).loc[[most]].reset_index().iloc[0]
    yield Finding(
        found,
        f"Tasks ran out of memory and spilled {size(spilled)} to disk, most of all in"
        f" {_called(evidence, worst)}.",
        [
            evidence.advise("default_memory_fraction")
            or _partition(evidence, worst, "more_partitions", None, 2 * int(worst.tasks))
        ],
    )


def recomputation(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    tasks, in_tasks = evidence.run.tasks, unclaimed.where(_in_tasks)
    # Spark counts no input where the user's own code fetches the data, but the parsing shows.
    parses = in_tasks.where(lambda cost: _is_parsing(cost) and cost.own.stack.site)
    again = tasks[(tasks.again > 0) & ((tasks.input_bytes > 0) | (parses.share >= LARGE))]
    share = (again.end_s - again.start_s).sum() / unclaimed.whole_s
    found = in_tasks.at_most(share, first=_is_parsing)
    if found.share < LARGE:
        return
    # Reading and parsing are surely done again. What else comes before the cache cannot be told.
    parsing = found.where(_is_parsing).share
    yield Finding(
        found,
        f"{plural(again.groupby(STAGE).ngroups, 'stage')} read and compute again what an earlier"
        f" stage did, in {percent(found.share)} of training.",
        [evidence.advise("cache", parsing if parsing >= LARGE else None)],
    )


def python_udf(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """Only the way to the function and back counts. What it does itself may have no other form."""
    stages = _stages(evidence)
    calling = stages[stages.operators.astype(str).str.contains("EvalPython")]
    passing = unclaimed.where(lambda cost: _in_tasks(cost) and _passes_rows_to_python(cost))
    found = passing.at_most(calling.busy_s.sum() / unclaimed.whole_s)
    if found.share < LARGE:
        return
    worst = calling.reset_index().iloc[int(calling.busy_s.argmax())]
    yield Finding(
        found,
        f"Passing rows to a Python UDF and back takes {percent(found.share)} of training, most of"
        f" all in {_called(evidence, worst)}.",
        [evidence.advise("built_in_functions", found.share, stage=int(worst.stage))],
    )


def _passes_rows_to_python(cost: Cost) -> bool:
    frames = cost.own.stack.frames
    in_worker = any(frame.module == "pyspark.worker" for frame in frames)
    is_sparks = in_worker or cost.own.activity is Activity.SERIALIZATION
    return is_sparks and not any(frame.users for frame in frames)


OF_BUSY_SLOTS = (estimator_partitions, too_many_tasks, recomputation, spill, python_udf)
OF_IDLE_SLOTS = (too_few_tasks, skew)

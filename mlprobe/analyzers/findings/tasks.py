"""Findings about how Spark's work is cut into tasks."""

import pandas as pd

from mlprobe.analyzers.findings.finding import PLAIN, Evidence, Finding
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.reduce.tasks import STAGE, idle_slot_s, whole_tasks
from mlprobe.analyzers.vocabulary import Activity
from mlprobe.units import duration, percent, plural, size

# A task is skewed if it takes this many times the stage's median, and is not alone in reading more.
_SKEW = 3
# Scheduling, deserializing and opening files cost a task tens of milliseconds. Spark's tuning guide
# expects tasks of 200 ms or more, and 2 or 3 of them for each core.
_TINY_TASK_S, _TASKS_PER_SLOT = 0.2, 3
# A task that moves more than this spends its time on its data, and fewer would each need more
# memory.
_TINY_TASK_BYTES = 1 << 20


def _stages(evidence: Evidence) -> pd.DataFrame:
    tasks = whole_tasks(evidence.run.tasks)
    moved = tasks.filter(regex="(read|written|input)_bytes").sum(axis=1)
    stages = tasks.assign(length_s=tasks.end_s - tasks.start_s, moved=moved).groupby(STAGE)
    return stages.agg(
        tasks=("length_s", "size"),
        planned_tasks=("planned_tasks", "max"),
        median_s=("length_s", "median"),
        median_bytes=("moved", "median"),
        busy_s=("length_s", "sum"),
        input_bytes=("input_bytes", "sum"),
    ).assign(span_s=stages.end_s.max() - stages.start_s.min())


def too_many_tasks(evidence: Evidence) -> Finding | None:
    stages, slots = _stages(evidence), max(evidence.run.worker_count(), 1)
    small = (stages.median_s < _TINY_TASK_S) & (stages.median_bytes < _TINY_TASK_BYTES)
    tiny = stages[small & (stages.tasks > _TASKS_PER_SLOT**2 * slots)]
    if (share := tiny.busy_s.sum() / slots / evidence.run.window.length_s) < PLAIN:
        return None
    # The quickest tenth of a stage's tasks do next to nothing but what every task must.
    tasks = evidence.run.tasks
    fixed_s = (tasks.end_s - tasks.start_s).groupby([tasks[key] for key in STAGE]).quantile(0.1)
    overhead = (fixed_s[tiny.index] * (tiny.tasks - slots)).sum() / tiny.busy_s.sum()
    return Finding(
        share,
        f"{plural(int(tiny.tasks.sum()), 'task')} of about {tiny.median_s.median() * 1000:.0f}"
        f" ms each take {percent(share)} of the time, on {plural(slots, 'slot')}.",
        f"Use about {slots} partitions: set `spark.sql.shuffle.partitions`, or call `coalesce`.",
        saved=share * (1 + overhead) / 2,
        explains=("serialization_hotspot", "gc_pauses"),
    )


def too_few_tasks(evidence: Evidence) -> Finding | None:
    run, stages = evidence.run, _stages(evidence)
    planned = stages[["tasks", "planned_tasks"]].max(axis=1)
    few = stages[(planned < run.worker_count()) & (stages.median_s > _TINY_TASK_S)]
    # What one task takes beyond the others is skew, which more partitions need not cure.
    unused_s = (few.median_s * (1 - few.tasks / max(run.worker_count(), 1))).clip(
        upper=idle_slot_s(run.tasks, run.worker_count())[few.index]
    )
    idle = 1 - (run.tasks.end_s - run.tasks.start_s).sum() / max(
        evidence.attribution.seconds.total(), 1e-9
    )
    if (share := min(unused_s.sum() / run.window.length_s, idle)) < PLAIN:
        return None
    worst = few.reset_index().iloc[int(unused_s.argmax())]
    source = " Gzip files cannot be split: store the input as Parquet." * bool(worst.input_bytes)
    return Finding(
        share,
        f"Stage {worst.stage:.0f} has {plural(int(worst.tasks), 'task')} for {run.worker_count()}"
        f" slots, and takes {duration(worst.span_s)}.",
        f"Call `repartition({_TASKS_PER_SLOT * run.worker_count()})` before its costly"
        f" part.{source}",
        saved=share,
    )


def skew(evidence: Evidence) -> Finding | None:
    tasks = whole_tasks(evidence.run.tasks)
    if tasks.empty:
        return None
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
        return None
    task = skewed.assign(median_s=medians.length_s).iloc[int(alone_s.argmax())]
    return Finding(
        alone_s.sum() / evidence.run.window.length_s,
        f"One task of stage {task.stage} took {duration(task.length_s)}, against a median of"
        f" {duration(task.median_s)}.",
        "Salt or filter the hot key, combine before the shuffle, or turn on"
        " spark.sql.adaptive.skewJoin.",
        str(task.host) or None,
        saved=evidence.saves("straggler"),
    )


def spill(evidence: Evidence) -> Finding | None:
    tasks = evidence.run.tasks
    if not (spilled := tasks.spilled_bytes.sum()):
        return None
    # Spark does not time spills. Each is written and read back, much as a shuffle's blocks are.
    s_per_byte = float(ratio(tasks.shuffle_write_s.sum(), tasks.shuffle_written_bytes.sum()))
    in_tasks_s = tasks.run_s[tasks.spilled_bytes > 0].sum()
    share = min(2 * spilled * s_per_byte, in_tasks_s) / evidence.attribution.seconds.total()
    stage = tasks.groupby("stage").spilled_bytes.sum().idxmax()
    return Finding(
        share,
        f"Tasks ran out of memory and spilled {size(spilled)} to disk, most of all in stage"
        f" {stage}.",
        "Use more partitions, so that each fits in memory, or raise `spark.executor.memory`.",
    )


def recomputation(evidence: Evidence) -> Finding | None:
    tasks, lines = evidence.run.tasks, evidence.lines
    # Spark counts no input where the user's own code fetches the data, but the parsing shows.
    parses = lines[(lines.activity == Activity.SERIALIZATION) & (lines.source != "")].share.sum()
    again = tasks[(tasks.again > 0) & ((tasks.input_bytes > 0) | (parses >= PLAIN))]
    share = float(ratio((again.end_s - again.start_s).sum(), evidence.attribution.seconds.total()))
    if share < PLAIN:
        return None
    # Reading and parsing are surely done again. What else comes before the cache cannot be told.
    parsing = min(evidence.path.serialization + evidence.path.input, share)
    return Finding(
        share,
        f"{plural(again.groupby(STAGE).ngroups, 'stage')} read and compute again what an earlier"
        f" stage did, in {percent(share)} of the time.",
        "Call `cache()` on the data once it is parsed, before the loop.",
        saved=parsing if parsing >= PLAIN else None,
        explains=("serialization_hotspot", "slow_input"),
    )

"""The event log's tasks, on the run's clock."""

import functools
import json
from collections import Counter

import numpy as np
import pandas as pd

from mlprobe.analyzers.grid import Grid, Series
from mlprobe.analyzers.platforms.spark import AGGREGATING_STAGES
from mlprobe.analyzers.reduce.settings import Setting
from mlprobe.analyzers.summary import SparkAction, SparkTotals, Stage, rows_as
from mlprobe.importers.spark_calls import Call, call_in_name
from mlprobe.recording.reader import as_table
from mlprobe.recording.schema import TABLES, SparkOutcome

STAGE = ["application", "stage", "attempt"]
TASK = [*STAGE, "task"]
_COUNTED = {
    "failed_tasks": SparkOutcome.FAILED,
    "killed_tasks": SparkOutcome.KILLED,
    "running_tasks": SparkOutcome.RUNNING,
}
_MILLISECONDS = ("run", "gc", "deserialize", "result_serialize", "fetch_wait")
_NANOSECONDS = ("cpu", "deserialize_cpu", "shuffle_write")


def tasks_and_jobs(
    tables: dict[str, pd.DataFrame], offset_s: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    if tables["spark_tasks"].empty and tables["spark_jobs"].empty:
        return _without_spark()
    return task_table(tables, offset_s), job_table(tables, offset_s)


@functools.cache
def _without_spark() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Building these for every node would take a tenth of a large run's analysis."""
    tables = {name: as_table(layout, []) for name, layout in TABLES.items()}
    return task_table(tables, 0), job_table(tables, 0)


def task_table(tables: dict[str, pd.DataFrame], offset_s: float) -> pd.DataFrame:
    """One row for each attempt at a task, in seconds. What is not known is NaN, but an attempt
    without a number is its own `task`."""
    raw, executors = tables["spark_tasks"], tables["spark_executors"]
    tasks = raw[[*STAGE, "executor", *raw.filter(like="_bytes").columns]]
    tasks = tasks.assign(
        task=raw.task.where(raw.task >= 0, -1 - np.arange(len(raw))),
        outcome=_known(raw.outcome),
        speculative=_known(raw.speculative),
        spilled_bytes=_known(raw.spilled_bytes),
        start_s=raw.launch_us / 1e6 + offset_s,
        end_s=raw.finish_us / 1e6 + offset_s,
        **{f"{name}_s": raw[f"{name}_ms"] / 1e3 for name in _MILLISECONDS},
        **{f"{name}_s": _known(raw[f"{name}_ns"]) / 1e9 for name in _NANOSECONDS},
    )
    tasks = tasks.assign(loading_s=_loading_s(tasks))
    stages = _stage_table(tables)
    known = executors.drop_duplicates(["application", "executor"])
    known = known.drop(columns="t_us").astype({"id": "category", "host": "category"})
    return tasks.merge(stages, "left", STAGE).merge(known, "left", ["application", "executor"])


def _known(column: pd.Series) -> pd.Series:
    return column.where(column >= 0)


def _stage_table(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """An older recording has only Spark's own names, and no plans."""
    stages, plans = tables["spark_stages"], tables["spark_plans"].drop_duplicates(STAGE)
    calls = [
        Call(action, place) if action or place else call_in_name(name)
        for name, action, place in zip(stages.name, stages.action, stages.place, strict=True)
    ]
    stages = stages.assign(
        action=[call.action for call in calls], place=[call.place for call in calls]
    )
    plans = plans[[*STAGE, "input", "input_name"]].assign(
        operators=plans.operators.map(",".join),
        scan_s=_known(plans.scan_ms) / 1e3,
    )
    stages = stages.drop(columns="fits").merge(plans, "left", STAGE)
    texts = ("name", "action", "place", "operators", "input_name")
    return stages.astype(dict.fromkeys(texts, "category"))


def spark_settings(tables: dict[str, pd.DataFrame]) -> tuple[Setting, ...]:
    """Every value that each had, since a session may change them between its queries."""
    return tuple(
        Setting("Spark", name, json.loads(value), instance=application)
        for application, name, value in tables["spark_settings"].itertuples(index=False)
    )


def _loading_s(tasks: pd.DataFrame) -> pd.Series:
    """The part of `deserialize_s` that an executor's first tasks spend on jars and classes."""
    first_end_s = tasks.groupby(["application", "executor"]).end_s.transform("min")
    cold = tasks.start_s < first_end_s
    warm_s = tasks.deserialize_s.mask(cold)
    usual_s = warm_s.groupby([tasks[key] for key in STAGE]).transform("median")
    usual_s = usual_s.fillna(warm_s.median() if (~cold).any() else 0)
    return (tasks.deserialize_s - usual_s).clip(lower=0).where(cold, 0)


def whole_tasks(attempts: pd.DataFrame) -> pd.DataFrame:
    """One row for each task: the attempt that succeeded, or else the last."""
    succeeded = attempts.outcome == SparkOutcome.SUCCEEDED
    order = np.lexsort((-attempts.start_s, ~succeeded))
    return attempts.iloc[order].drop_duplicates(TASK).sort_index()


def job_table(tables: dict[str, pd.DataFrame], offset_s: float) -> pd.DataFrame:
    """In order. Each job goes by the name of its last stage, which holds the line that started it.

    `read_s` is when a later stage first used what the job had cached.
    """
    stages = tables["spark_stages"].drop_duplicates(["application", "stage"])
    stages = stages.drop(columns="query")
    raw = tables["spark_jobs"].merge(stages, "left", ["application", "stage"])
    end_s = raw.t_us / 1e6 + offset_s
    jobs = raw[["application", "stage", "name"]].assign(
        start_s=end_s - _known(raw.span_us) / 1e6,
        end_s=end_s,
        outcome=_known(raw.outcome),
        query=raw["query"],
        fits=raw.fits == 1,
    )
    jobs = jobs.sort_values("start_s", ignore_index=True)
    caches = tables["spark_caches"]
    read_s = caches.t_us / 1e6 + offset_s
    # Spark's clock counts milliseconds, and a stage may be submitted in its job's first.
    fillers = np.searchsorted(jobs.start_s, read_s - caches.span_us / 1e6 + 5e-4) - 1
    return jobs.assign(read_s=read_s.groupby(fillers).max())


def only_caches(jobs: pd.DataFrame, start_s: float, end_s: float) -> bool:
    """Whether the loop that ran then prepared data: its jobs cached what a later loop's read."""
    inside = jobs[jobs.start_s.between(start_s, end_s)]
    readers = inside.read_s[inside.read_s > end_s].nunique()
    return readers > max(len(inside) / 2, 1)


def actions(jobs: pd.DataFrame) -> pd.DataFrame:
    """The calls that started jobs and have returned. Spark runs one query as several jobs."""
    jobs = jobs[jobs.start_s.notna() & (jobs.outcome != SparkOutcome.RUNNING)]
    call = jobs["query"].where(jobs["query"] >= 0, -1 - np.arange(len(jobs)))
    calls = jobs.groupby([jobs.application, call]).agg(
        name=("name", "last"), start_s=("start_s", "min"), end_s=("end_s", "max")
    )
    return calls.sort_values("start_s", ignore_index=True)


def aggregating(tasks: pd.DataFrame) -> pd.Series:
    """Whether each task's shuffle is really an exchange of parameters."""
    return tasks.name.astype(object).fillna("").astype(str).str.contains(AGGREGATING_STAGES)


def stage_rows(tasks: pd.DataFrame, names: pd.Series) -> list[Stage]:
    if tasks.empty:
        return []
    groups = tasks.groupby(STAGE)
    sums = groups[["run_s", "gc_s", "deserialize_s"]].sum().round(3)
    table = sums.assign(
        cpu_s=groups.cpu_s.sum().round(9).where(groups.cpu_s.count() == groups.size()),
        shuffle_read_bytes=groups.local_read_bytes.sum() + groups.remote_read_bytes.sum(),
        shuffle_write_bytes=groups.shuffle_written_bytes.sum(),
        name=names,
        operators=groups.operators.first().astype(object).map(_listed),
        longest_task_s=(tasks.end_s - tasks.start_s).groupby(_keys(tasks)).max().round(3),
        tasks=groups.task.nunique(),
        attempts=groups.size(),
        **_outcome_counts(tasks),
        spilled_bytes=groups.spilled_bytes.sum(min_count=1).astype("Int64"),
        start_s=groups.start_s.min().round(3),
        end_s=groups.end_s.max().round(3),
    )
    return rows_as(Stage, table.reset_index().rename(columns={"stage": "id"}))


def _listed(operators: object) -> list[str] | None:
    return list(filter(None, operators.split(","))) if isinstance(operators, str) else None


def _keys(tasks: pd.DataFrame) -> list[pd.Series]:
    return [tasks[key] for key in STAGE]


def action_rows(tasks: pd.DataFrame, names: pd.Series, jobs: pd.DataFrame) -> list[SparkAction]:
    """The longest first. A job counts for the call that its last stage belongs to."""
    if tasks.empty:
        return []
    groups = tasks.groupby(STAGE)
    stages = groups.agg(
        start_s=("start_s", "min"), end_s=("end_s", "max"), tasks=("task", "nunique")
    )
    stages = stages.assign(name=names).dropna(subset="name").sort_values("start_s").reset_index()
    # Stages that run side by side count once.
    reached_s = stages.groupby("name").end_s.cummax().groupby(stages.name).shift()
    elapsed_s = (stages.end_s - np.fmax(stages.start_s, reached_s)).clip(lower=0)
    job_counts = jobs.groupby(["application", "stage"]).size().rename("jobs")
    stages = stages.assign(elapsed_s=elapsed_s).join(job_counts, ["application", "stage"])
    table = (
        stages.assign(jobs=stages.jobs.where(stages.attempt == 0))
        .groupby("name")
        .agg(
            jobs=("jobs", "sum"),
            stages=("stage", "size"),
            tasks=("tasks", "sum"),
            elapsed_s=("elapsed_s", "sum"),
        )
    )
    table = table.assign(jobs=table.jobs.astype(int) if len(jobs) else None).round(3)
    return rows_as(SparkAction, table.sort_values("elapsed_s", ascending=False).reset_index())


def _outcome_counts(tasks: pd.DataFrame) -> dict[str, pd.Series]:
    flags = {name: tasks.outcome == outcome for name, outcome in _COUNTED.items()}
    flags["speculative_tasks"] = tasks.speculative == 1
    stage = _keys(tasks)
    told = tasks.outcome.notna().groupby(stage).all()
    return {
        name: flag.groupby(stage).sum().astype("Int64").where(told) for name, flag in flags.items()
    }


def spark_totals(
    stages: list[Stage], jobs: pd.DataFrame, failures: list[str], actions: list[SparkAction]
) -> SparkTotals | None:
    if not stages and jobs.empty:
        return None

    def total(name: str) -> int | None:
        counts = [getattr(stage, name) for stage in stages]
        return None if None in counts else int(sum(counts))

    def jobs_that(outcome: SparkOutcome) -> int | None:
        return None if jobs.outcome.isna().any() else int((jobs.outcome == outcome).sum())

    summed = ("tasks", "attempts", *_COUNTED, "speculative_tasks", "spilled_bytes")
    # Where no outcome of a task is known, having no jobs only means that none was recorded.
    knows_jobs = len(jobs) > 0 or total("failed_tasks") is not None
    return SparkTotals(
        jobs=len(jobs) if knows_jobs else None,
        failed_jobs=jobs_that(SparkOutcome.FAILED) if knows_jobs else None,
        running_jobs=jobs_that(SparkOutcome.RUNNING) if knows_jobs else None,
        actions=actions,
        failures=dict(Counter(failures).most_common()),
        **{name: total(name) for name in summed},
    )


def running_time(tasks: pd.DataFrame, grid: Grid) -> Series:
    """Seconds in each bin during which at least one of the tasks was running."""
    ordered = tasks[["start_s", "end_s"]].sort_values("start_s").to_numpy()
    reached = np.maximum.accumulate(np.append(-np.inf, ordered[:, 1]))
    return grid.spread(
        np.clip(reached[:-1], ordered[:, 0], None), np.maximum(reached[1:], ordered[:, 0])
    )


def idle_slot_s(attempts: pd.DataFrame, slots: int) -> pd.Series:
    """For each stage, how long a mean slot was free while it ran. Stages may run side by side."""
    spans = attempts.groupby(STAGE).agg(start_s=("start_s", "min"), end_s=("end_s", "max"))
    if spans.empty:
        return spans.end_s
    times_s = np.r_[attempts.start_s, attempts.end_s]
    order = np.argsort(times_s)
    running = np.repeat([1, -1], len(attempts))[order].cumsum()
    free = (1 - running[:-1] / max(slots, 1)).clip(0)
    so_far_s = np.r_[0, (free * np.diff(times_s[order])).cumsum()]
    before_s, after_s = (np.interp(spans[edge], times_s[order], so_far_s) for edge in spans)
    return pd.Series(after_s - before_s, spans.index)


def most_at_once(tasks: pd.DataFrame) -> int:
    """An estimate of an executor's slots. The driver sends a task before it books the last."""
    middles = np.sort((tasks.start_s + tasks.end_s).to_numpy() / 2)
    started = np.searchsorted(np.sort(tasks.start_s), middles, "right")
    ended = np.searchsorted(np.sort(tasks.end_s), middles, "left")
    return int((started - ended).max(initial=1))

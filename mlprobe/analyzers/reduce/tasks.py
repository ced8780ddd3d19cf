"""The event log's tasks, on the run's clock."""

import numpy as np
import pandas as pd

from mlprobe.analyzers.grid import Grid, Series
from mlprobe.analyzers.platforms.spark import AGGREGATING_STAGES
from mlprobe.analyzers.summary import Stage, rows_as

STAGE = ["application", "stage", "attempt"]
_MILLISECONDS = ("run", "gc", "deserialize", "result_serialize", "fetch_wait")
_NANOSECONDS = ("cpu", "deserialize_cpu", "shuffle_write")


def task_table(tables: dict[str, pd.DataFrame], offset_s: float) -> pd.DataFrame:
    """One row for each attempt at a task, in seconds. `cpu_s` is NaN where Spark did not say."""
    raw, executors = tables["spark_tasks"], tables["spark_executors"]
    tasks = raw[[*STAGE, "executor", *raw.filter(like="_bytes").columns]]
    tasks = tasks.assign(
        spilled_bytes=raw.get("spilled_bytes", 0),  # which older recordings lack
        start_s=raw.launch_us / 1e6 + offset_s,
        end_s=raw.finish_us / 1e6 + offset_s,
        **{f"{name}_s": raw[f"{name}_ms"] / 1e3 for name in _MILLISECONDS},
        **{
            f"{name}_s": raw[f"{name}_ns"].where(raw[f"{name}_ns"] >= 0) / 1e9
            for name in _NANOSECONDS
        },
    )
    stages = tables["spark_stages"].astype({"name": "category"})
    stages = stages.assign(again=stages.get("again", 0))
    known = executors.drop_duplicates(["application", "executor"])
    known = known.drop(columns="t_us").astype({"id": "category", "host": "category"})
    return tasks.merge(stages, "left", STAGE).merge(known, "left", ["application", "executor"])


def job_table(tables: dict[str, pd.DataFrame], offset_s: float) -> pd.DataFrame:
    """Each job goes by the name of its last stage, which holds the line that started it."""
    stages = tables["spark_stages"].drop_duplicates(["application", "stage"])
    jobs = tables["spark_jobs"].merge(stages, "left", ["application", "stage"])
    end_s = jobs.t_us / 1e6 + offset_s
    return jobs[["name"]].assign(start_s=end_s - jobs.span_us / 1e6, end_s=end_s)


def aggregating(tasks: pd.DataFrame) -> pd.Series:
    """Whether each task's shuffle is really an exchange of parameters."""
    return tasks.name.astype(object).fillna("").astype(str).str.contains(AGGREGATING_STAGES)


def stage_rows(tasks: pd.DataFrame) -> list[Stage]:
    groups = tasks.groupby(STAGE)
    sums = groups[["run_s", "gc_s", "deserialize_s"]].sum().round(3)
    table = sums.assign(
        cpu_s=groups.cpu_s.sum().round(9).where(groups.cpu_s.count() == groups.size()),
        shuffle_read_bytes=groups.local_read_bytes.sum() + groups.remote_read_bytes.sum(),
        shuffle_write_bytes=groups.shuffle_written_bytes.sum(),
        name=groups.name.first().astype(object),
        tasks=groups.size(),
        start_s=groups.start_s.min().round(3),
        end_s=groups.end_s.max().round(3),
    )
    return rows_as(Stage, table.reset_index().rename(columns={"stage": "id"}))


def running_time(tasks: pd.DataFrame, grid: Grid) -> Series:
    """Seconds in each bin during which at least one of the tasks was running."""
    ordered = tasks[["start_s", "end_s"]].sort_values("start_s").to_numpy()
    reached = np.maximum.accumulate(np.append(-np.inf, ordered[:, 1]))
    return grid.spread(
        np.clip(reached[:-1], ordered[:, 0], None), np.maximum(reached[1:], ordered[:, 0])
    )


def most_at_once(tasks: pd.DataFrame) -> int:
    """An estimate of an executor's slots. The driver sends a task before it books the last."""
    middles = np.sort((tasks.start_s + tasks.end_s).to_numpy() / 2)
    started = np.searchsorted(np.sort(tasks.start_s), middles, "right")
    ended = np.searchsorted(np.sort(tasks.end_s), middles, "left")
    return int((started - ended).max(initial=1))

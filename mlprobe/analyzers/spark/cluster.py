"""Which recorded processes are Spark's driver and executors."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.model import Process
from mlprobe.analyzers.platforms.spark import DRIVER_CLASS
from mlprobe.analyzers.spark.tasks import most_at_once
from mlprobe.analyzers.window import Window

_EXECUTOR_CLASS = re.compile(r"org\.apache\.spark\..*ExecutorBackend")
# Task threads that use less of a bin than this are only being kept alive.
_AT_WORK = 0.05


@dataclass
class Cluster:
    executors: dict[Process, pd.DataFrame]  # each with its tasks, if there was a log
    drivers: list[Process]  # the JVM and its Python. In local mode the JVM is an executor too
    tasks: pd.DataFrame


def find_cluster(processes: list[Process], tasks: pd.DataFrame, grid: Grid) -> Cluster | None:
    """Also sets the roles and slots of the processes that it finds."""
    jvms = [process for process in processes if process.jvm]
    executors = [
        p for p in jvms if p.jvm["task"].run.any() or any(map(_EXECUTOR_CLASS.fullmatch, p.command))
    ]
    if not executors:
        return None
    drivers = [p for p in processes if DRIVER_CLASS in p.command or p.hints["spark_driver"]]
    for process in processes:
        if process in executors or process in drivers:
            process.role = "worker" if process in executors else "driver"
        elif process.role in ("worker", "server", "loader", "driver"):
            process.role = "launcher" if process.children else "other"

    own_tasks = {}
    for executor in executors:
        middles_s = (tasks.start_s + tasks.end_s) / 2
        named = tasks.id == (_argument(executor, "--executor-id") or "driver")
        own = own_tasks[executor] = tasks[
            named & middles_s.between(executor.start_s, executor.end_s)
        ]
        executor.slots = _slots(executor, own, grid)
        executor.ready = 0
        for helper in executor.descendants():
            if any("pyspark." in argument for argument in helper.command[1:3]):
                helper.part_of = executor
    return Cluster(own_tasks, drivers, tasks)


def task_window(cluster: Cluster, grid: Grid) -> Window:
    """From the first task to the last."""
    if len(cluster.tasks):
        first, last = grid.bin_of([cluster.tasks.start_s.min(), cluster.tasks.end_s.max()])
        return Window(int(first), int(last) + 1)
    running = sum(
        e.jvm["task"].run + sum(p.series["cpu"] for p in python_workers(e))
        for e in cluster.executors
    )
    busy = np.flatnonzero(running > _AT_WORK * grid.step_s)
    return Window(int(busy[0]), int(busy[-1]) + 1) if len(busy) else Window(0, 0)


def python_workers(executor: Process) -> list[Process]:
    return [p for p in executor.descendants() if p.part_of is executor and not p.brief]


def _argument(process: Process, flag: str) -> str | None:
    command = process.command
    return command[command.index(flag) + 1] if flag in command[:-1] else None


def _slots(executor: Process, tasks: pd.DataFrame, grid: Grid) -> int:
    if len(tasks):
        return int(tasks.slots.max()) if tasks.slots.max() > 0 else most_at_once(tasks)
    local = re.search(r"local\[(\d+)", " ".join(executor.command))
    stated = _argument(executor, "--cores") or (local[1] if local else "")
    threads = executor.jvm["task"]
    return (
        int(stated)
        if stated.isdecimal()
        else max(round((threads.run + threads.queue).max() / grid.step_s), 1)
    )

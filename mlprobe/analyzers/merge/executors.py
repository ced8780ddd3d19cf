"""Processes whose workers are task slots: Spark's executors."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from mlprobe.analyzers.grid import Grid, Series
from mlprobe.analyzers.merge.family import Family
from mlprobe.analyzers.platforms import spark
from mlprobe.analyzers.platforms.jvm import Group
from mlprobe.analyzers.platforms.rules import Tag
from mlprobe.analyzers.reduce.model import Node, Process
from mlprobe.analyzers.reduce.stacks import Frame, Stack
from mlprobe.analyzers.reduce.tasks import most_at_once

# A first call with less of the time than this only loads the data, or warms Spark up.
_MAIN_CALL = 0.25


@dataclass(frozen=True)
class Executor:
    tasks: pd.DataFrame  # empty without an event log
    slots: int
    slot_time: Series
    pythons: list[Process]  # its Python workers


def find_executors(
    nodes: list[Node], family: Family, tasks: pd.DataFrame, grid: Grid
) -> dict[Process, Executor]:
    found = {}
    for node, process in ((n, p) for n in nodes for p in n.processes):
        line = " ".join(process.command)
        if (logged := node.machine.logged_slots) is not None and len(tasks):
            slots = round(logged.sum() / max(process.alive.sum(), 1e-9))
            found[process] = Executor(tasks, max(slots, 1), logged, [])
        if not process.jvm:
            continue
        named = spark.EXECUTOR_ID.search(line)
        middles_s = (tasks.start_s + tasks.end_s) / 2
        own = tasks[
            (tasks.id == (named[1] if named else "driver"))
            & middles_s.between(process.start_s, process.end_s)
        ]
        threads, stated = process.jvm[Group.TASK], spark.SLOTS.search(line)
        if not (len(own) or threads.run.any() or spark.EXECUTOR_CLASS.search(line)):
            continue
        if len(own):
            slots = int(own.slots.max()) if own.slots.max() > 0 else most_at_once(own)
        else:
            busiest = (threads.run + threads.queue).max() / grid.step_s
            slots = int(stated[1]) if stated else max(round(busiest), 1)
        below = family.descendants(process)
        pythons = [p for p in below if spark.PYTHON_WORKER.search(" ".join(p.command))]
        found[process] = Executor(own, slots, process.alive * slots, pythons)
    return found


def start_of_call_s(processes: list[Process], start_s: float, end_s: float) -> float:
    """When the driver's script began the lines that it then runs from `start_s` to `end_s`.

    Spark plans a query, or prepares a fit, for seconds before the first task of it starts.
    """
    begun_s = start_s
    for script in (p for p in processes if Tag.SPARK_DRIVER in p.code.hints and not p.jvm):
        stacks, samples = script.code.stacks, script.code.samples.sort_values("start_s")
        before = samples[samples.start_s < start_s]
        training_s: Counter[tuple[Frame, ...]] = Counter()
        for stack, seconds in script.code.stack_seconds(start_s, end_s):
            if lines := _users_lines(stack):
                training_s.update({lines: seconds})
        if before.empty:
            continue
        first = _users_lines(stacks[before["stack"].iloc[-1]])
        if training_s[first] < _MAIN_CALL * (end_s - start_s):
            continue
        for time_s, serial in zip(before.start_s[::-1], before["stack"][::-1], strict=True):
            frames = stacks[serial].frames
            connects = any(frame.function in spark.STARTS_SESSION for frame in frames)
            if connects or _users_lines(stacks[serial]) not in training_s:
                break
            begun_s = min(begun_s, time_s)
    return begun_s


def _users_lines(stack: Stack) -> tuple[Frame, ...]:
    return tuple(frame for frame in stack.frames if frame.users)


def drives_executors(process: Process) -> bool:
    """The driver's JVM, and its Python. In local mode the JVM is an executor too."""
    return spark.DRIVER_CLASS in process.command or Tag.SPARK_DRIVER in process.code.hints

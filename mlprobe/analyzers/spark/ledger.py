"""The ledger of Spark's task slots. An executor's cells are the mean over its slots.

A slot's task thread and its Python worker run side by side, and are one worker.
"""

from collections import defaultdict

import numpy as np
import pandas as pd

from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.model import Cell, Process, State, ThreadGroup
from mlprobe.analyzers.spark.cluster import Cluster, python_workers
from mlprobe.analyzers.spark.tasks import aggregating, running_time
from mlprobe.analyzers.waits import Cause, Causes, own_cells, own_time

Cells = dict[Cell, Series]

# Marks the cells of slots that are idle because no task is running anywhere.
_FOR_DRIVER = "driver"
_IDLE_SLOT = Cell("idle", "", "peer")
# A task that shuffles this fast for each second of its run serializes mostly for the shuffle.
_SHUFFLING_BYTES_PER_S = 1e6
# Handing out tasks takes many short steps in turn, so the driver explains more than its CPU time.
_DRIVER_REACH = 3


def fill_spark_ledger(cluster: Cluster, grid: Grid) -> dict[Process, Cells]:
    """Fill in the executors' and the driver JVM's cells. Return what each driver process did."""
    driving = {driver: _driver_work(driver) for driver in cluster.drivers}
    for driver, cells in driving.items():
        if driver.jvm and driver not in cluster.executors:
            driver.cells = _fitted(cells, driver.alive)
            driver.cells[_IDLE_SLOT] = (driver.alive - _total(driver.cells, grid)).clip(0)

    busy = {
        executor: _task_work(executor, tasks, grid) for executor, tasks in cluster.executors.items()
    }
    if len(cluster.tasks):
        any_task = running_time(cluster.tasks, grid)
    else:
        any_task = np.max([_total(busy[e], grid) + e.series["wire"] for e in busy], axis=0)
    for executor, tasks in cluster.executors.items():
        _fill_executor(
            executor, tasks, busy[executor], (executor.alive - any_task).clip(0), driving, grid
        )
    for process in (*cluster.executors, *cluster.drivers):
        if process.jvm:
            process.label_activities.clear()
            for stack in process.stacks:
                process.label_activities[stack.label][stack.label.activity] = 1
    return driving


def _total(cells: Cells, grid: Grid) -> Series:
    return sum(cells.values(), grid.zeros())


def _fitted(cells: Cells, room: Series) -> Cells:
    """Scaled down, where threads that ran side by side add up to more than there is."""
    scale = ratio(room, sum(cells.values(), np.zeros_like(room))).clip(max=1)
    return {cell: seconds * scale for cell, seconds in cells.items()}


def _summed(*parts: Cells) -> Cells:
    cells: defaultdict[Cell, Series] = defaultdict(float)  # type: ignore[arg-type]
    for part in parts:
        for cell, seconds in part.items():
            cells[cell] = cells[cell] + seconds
    return dict(cells)


def _on_cpu(group: ThreadGroup, activity: str = "") -> Cells:
    """The group's CPU time, by its stacks unless its threads have one known purpose."""
    mix = (
        [(activity, "", 1)]
        if activity
        else [(k.activity, k.enclosing, s) for k, s in group.mix.items()]
    )
    return _summed(
        *(
            {
                Cell(name, enclosing, "cpu"): group.run * part,
                Cell(name, enclosing, "cpu_queue"): group.queue * part,
            }
            for name, enclosing, part in mix
        )
    )


def _driver_work(driver: Process) -> Cells:
    if not driver.jvm:
        return own_cells(driver)
    return _summed(
        _on_cpu(driver.jvm["application"]),
        _on_cpu(driver.jvm["transport"], "parameter_exchange"),
        {Cell("parameter_exchange", "", "network"): driver.series["wire"]},
    )


def _task_work(executor: Process, tasks: pd.DataFrame, grid: Grid) -> Cells:
    """CPU time of the task threads and their Python workers, summed over the slots."""

    def part_of_tasks(seconds: pd.Series) -> Series:
        whole = grid.spread(tasks.start_s, tasks.end_s)
        return ratio(grid.spread(tasks.start_s, tasks.end_s, seconds), whole).clip(max=1)

    length_s = tasks.end_s - tasks.start_s
    moved = tasks.local_read_bytes + tasks.remote_read_bytes + tasks.shuffle_written_bytes
    sums_up = part_of_tasks(length_s * aggregating(tasks))
    shuffles = part_of_tasks(length_s * (moved > _SHUFFLING_BYTES_PER_S * length_s))
    parts = []
    for cell, seconds in _on_cpu(executor.jvm["task"]).items():
        if cell.activity == "unknown":  # no stacks, so the log's own timers have to do
            serializing = part_of_tasks(tasks.deserialize_s + tasks.result_serialize_s)
            writing = np.minimum(part_of_tasks(tasks.shuffle_write_s), 1 - serializing)
            split = {
                "serialization": serializing,
                "shuffle": writing,
                "compute": 1 - serializing - writing,
            }
            parts.append({cell._replace(activity=a): seconds * part for a, part in split.items()})
        else:
            parts.append({cell: seconds})
    for worker in python_workers(executor):
        parts.append({c: s for c, s in worker.cells.items() if c.resource in ("cpu", "cpu_queue")})
        parts.append({Cell("compute", "", "cpu"): worker.series["brief_children_cpu"]})

    renamed = []
    for cell, seconds in _summed(*parts).items():
        # Python pickles a shuffle's rows before the JVM sees them, so no frame says what for.
        if cell.activity == "serialization" and not cell.enclosing:
            renamed += [
                {cell._replace(enclosing="shuffle"): seconds * shuffles},
                {cell: seconds * (1 - shuffles)},
            ]
        else:
            renamed.append({cell: seconds})
    parts = []
    for cell, seconds in _summed(*renamed).items():
        as_exchange = Cell(*("parameter_exchange" if word == "shuffle" else word for word in cell))
        parts += [{as_exchange: seconds * sums_up}, {cell: seconds * (1 - sums_up)}]
    return _summed(*parts)


def _fill_executor(
    executor: Process,
    tasks: pd.DataFrame,
    busy: Cells,
    gap: Series,
    driving: dict[Process, Cells],
    grid: Grid,
) -> None:
    """`gap` is the time in which no task was running on any executor."""
    slots, wire = executor.slots, executor.series["wire"]
    room = (executor.alive - gap) * slots
    in_tasks = (
        grid.spread(tasks.start_s, tasks.end_s) if len(tasks) else _total(busy, grid) + wire * slots
    )
    in_tasks = np.minimum(in_tasks, room)
    parts = [_fitted(busy, in_tasks)]
    blocked = (in_tasks - _total(parts[0], grid)).clip(0)

    fetches = (tasks.remote_read_bytes > 0) & ~aggregating(tasks)
    fetching = ratio(
        grid.spread(tasks.start_s[fetches], tasks.end_s[fetches]),
        grid.spread(tasks.start_s, tasks.end_s),
    )
    fetching = fetching if len(tasks) else np.ones(grid.bins)
    reading = executor.series["asks_far_outside"] * (
        grid.spread(tasks.start_s, tasks.end_s, tasks.input_bytes) > 0
    )
    moving = {
        "shuffle": fetching,
        "input": (1 - fetching) * reading,
        "parameter_exchange": (1 - fetching) * (1 - reading),
    }
    pythons = sum(
        (worker.states for worker in python_workers(executor)), np.zeros_like(executor.states)
    )
    # What the blocked tasks could have been waiting for, the surest first. Shuffle blocks that are
    # read from the local disk put nothing on the wire, and so are never network time.
    claims: list[Cells] = [
        {Cell("gc", "", "cpu"): np.minimum(executor.jvm["gc"].run, executor.alive) * slots},
        {Cell("idle", "", "idle"): pythons[:, State.ASLEEP]},
        {
            Cell("shuffle", "", "disk"): executor.jvm["task"].disk,
            Cell("unknown", "", "disk"): pythons[:, State.DISK],
        },
        {Cell(name, "", "network"): wire * slots * part for name, part in moving.items()},
        {
            Cell(name, "", "cpu"): executor.jvm["transport"].run * part
            for name, part in moving.items()
        },
        {Cell("shuffle", "", "peer"): blocked * fetching * (len(tasks) > 0)},
    ]
    for claim in claims:
        parts.append(_fitted(claim, blocked))
        blocked = (blocked - _total(parts[-1], grid)).clip(0)
    parts.append({_IDLE_SLOT: room - in_tasks + blocked})

    driver_work = _summed(*driving.values())
    doing = _summed(*({Cell(c.activity, _FOR_DRIVER, "peer"): s} for c, s in driver_work.items()))
    doing = _fitted({cell: seconds * _DRIVER_REACH for cell, seconds in doing.items()}, gap)
    doing = _summed(doing, {Cell("idle", _FOR_DRIVER, "peer"): (gap - _total(doing, grid)).clip(0)})
    executor.cells = _summed({c: s / slots for c, s in _summed(*parts).items()}, doing)


def follow_slots(
    cluster: Cluster, driving: dict[Process, Cells], counted: dict[Process, Series], grid: Grid
) -> Causes:
    """Idle slots wait for the driver or, while any task runs, for whatever the tasks need."""
    causes = Causes()
    for_driver, for_tasks = grid.zeros(), grid.zeros()
    executors = [executor for executor in cluster.executors if executor in counted]
    for executor in executors:
        part = counted[executor]
        causes.charge(executor, own_cells(executor), own_time(executor) * part, "own")
        for_driver += executor.time(lambda cell: cell.enclosing == _FOR_DRIVER) * part
        for_tasks += (
            executor.time(lambda c: c.resource == "peer" and c.enclosing != _FOR_DRIVER) * part
        )

    slots = sum((counted[executor] for executor in executors), grid.zeros())
    task_work = {e: {c: s * e.slots for c, s in own_cells(e).items()} for e in executors}
    for waiting, work, via in ((for_driver, driving, "provider"), (for_tasks, task_work, "turn")):
        everyone = _total(_summed(*work.values()), grid)
        explained = np.minimum(waiting, everyone * _DRIVER_REACH * slots)
        for process, cells in work.items():
            causes.charge(process, cells, explained * ratio(_total(cells, grid), everyone), via)
        causes.add(Cause("unknown", "unknown", "", "peer", "unrecorded", None), waiting - explained)
    return causes

"""The ledger of an executor, whose workers are task slots and have no one thread to follow.

A slot's task thread and its Python worker run side by side, and are one worker.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from mlprobe.analyzers.attribute.cells import Cell, Cells, Ledger
from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.merge.executors import drives_executors
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.platforms.jvm import Group
from mlprobe.analyzers.reduce.model import Process, State, ThreadGroup
from mlprobe.analyzers.reduce.tasks import aggregating, running_time
from mlprobe.analyzers.vocabulary import ON_CPU, Activity, Resource

# A task that shuffles this fast for each second of its run serializes mostly for the shuffle.
_SHUFFLING_BYTES_PER_S = 1e6
# Handing work over takes many short steps in turn, so it explains more waiting than its CPU time.
REACH = 3
_IDLE_SLOT = Cell(Activity.IDLE, Resource.PEER)
_SHUFFLE, _EXCHANGE = Activity.SHUFFLE, Activity.PARAMETER_EXCHANGE


def slot_ledgers(run: Run, ledgers: dict[Process, Ledger]) -> dict[Process, Ledger]:
    """Those of the executors and their drivers."""
    grid, nothing = run.grid, Cells(run.grid.bins)
    work = {
        p: _logged_work(executor.tasks, grid) if run.is_log else _task_work(p, run, ledgers)
        for p, executor in run.executors.items()
    }
    at_work = [cells.time() + run.traffic[process].wire for process, cells in work.items()]
    any_task = running_time(run.tasks, grid) if len(run.tasks) else np.max(at_work, axis=0)
    gap = (np.max([executor.alive for executor in work], axis=0) - any_task).clip(0)
    driving = {
        p: _driver_work(p, run, ledgers[p]) for p in ledgers if drives_executors(p) or run.is_log
    }
    # While no task runs anywhere, every slot waits for the driver.
    reach = np.minimum(ratio(gap, nothing.plus(*driving.values()).time()), REACH)
    awaited = nothing.plus(*driving.values()).times(reach).items()
    for_driver = Cells(grid.bins, ((Cell(c.activity, Resource.PEER), s) for c, s in awaited))

    result = {}
    for process in {**work, **driving}:
        ledger = ledgers[process]
        if process in work:
            cells = _slot_cells(process, run, work[process], gap).plus(for_driver)
        else:
            cells = driving[process] if process.jvm else ledger.cells
        cells = cells.fitted(process.alive)
        cells = cells.plus(Cells(grid.bins, [(_IDLE_SLOT, (process.alive - cells.time()).clip(0))]))
        result[process] = replace(
            ledger,
            cells=cells,
            serving=driving.get(process, nothing).times(reach),
        )
    return result


def _on_cpu(group: ThreadGroup, activity: Activity | None = None) -> Cells:
    """The group's CPU time, by its stacks unless its threads have one known purpose."""
    total = sum(group.mix.values(), np.zeros_like(group.run))
    parts = (
        (
            Cell(activity, resource) if activity else Cell(k.activity, resource, k.enclosing),
            seconds * ratio(weight, total),
        )
        for k, weight in group.mix.items()
        for resource, seconds in zip(ON_CPU, (group.run, group.queue), strict=True)
    )
    return Cells(len(total), parts)


def _driver_work(driver: Process, run: Run, ledger: Ledger) -> Cells:
    if run.is_log:
        return Cells(run.grid.bins, [(Cell(Activity.IDLE, Resource.UNKNOWN), driver.alive)])
    if not driver.jvm:
        return ledger.cells.own()
    sending = Cells(run.grid.bins, [(Cell(_EXCHANGE, Resource.NETWORK), run.traffic[driver].wire)])
    moving = _on_cpu(driver.jvm[Group.TRANSPORT], _EXCHANGE)
    return _on_cpu(driver.jvm[Group.APPLICATION]).plus(moving, sending)


def _logged_work(t: pd.DataFrame, grid: Grid) -> Cells:
    """The tasks' time by their own timers, summed over the slots."""
    remote = ratio(t.remote_read_bytes, t.remote_read_bytes + t.local_read_bytes)
    fetch_s = np.minimum(t.fetch_wait_s, t.run_s)
    gc_s = np.minimum(t.gc_s, t.run_s - fetch_s)
    working_s = t.run_s - fetch_s - gc_s
    writing_s = np.minimum(t.shuffle_write_s, working_s)
    on_cpu = ratio(t.cpu_s.fillna(0), working_s).clip(max=1)
    unpacking_s = np.minimum(t.deserialize_cpu_s.fillna(0), t.deserialize_s)
    loading = ratio(t.loading_s, t.deserialize_s)
    blocked_s = t.deserialize_s - unpacking_s
    # Between the driver's clock and the executor's: sending the task and fetching its result.
    between_s = t.end_s - t.start_s - t.run_s - t.deserialize_s - t.result_serialize_s
    amounts = {
        Cell(Activity.COMPUTE, Resource.CPU): (working_s - writing_s) * on_cpu
        + unpacking_s * loading,
        Cell(Activity.COMPUTE, Resource.UNKNOWN): (working_s - writing_s) * (1 - on_cpu)
        + blocked_s * loading,
        Cell(_SHUFFLE, Resource.CPU): writing_s * on_cpu,
        Cell(_SHUFFLE, Resource.UNKNOWN): writing_s * (1 - on_cpu),
        Cell(_SHUFFLE, Resource.NETWORK): fetch_s * remote,
        Cell(_SHUFFLE, Resource.DISK): fetch_s * (1 - remote),
        Cell(Activity.GC, Resource.CPU): gc_s,
        Cell(Activity.SERIALIZATION, Resource.CPU): unpacking_s * (1 - loading)
        + t.result_serialize_s,
        Cell(Activity.SERIALIZATION, Resource.UNKNOWN): blocked_s * (1 - loading),
        Cell(Activity.UNKNOWN, Resource.UNKNOWN): between_s.clip(0),
    }
    return Cells(grid.bins, ((c, grid.spread(t.start_s, t.end_s, s)) for c, s in amounts.items()))


def _part_of_tasks(
    tasks: pd.DataFrame, part: "pd.Series[float] | pd.Series[bool]", grid: Grid
) -> Series:
    """In each bin, the mean of a part that each task has."""
    spans_s = tasks.start_s, tasks.end_s
    weighted = grid.spread(*spans_s, (tasks.end_s - tasks.start_s) * part)
    return ratio(weighted, grid.spread(*spans_s)).clip(max=1)


def _task_work(process: Process, run: Run, ledgers: dict[Process, Ledger]) -> Cells:
    """CPU time of the task threads and their Python workers, summed over the slots."""
    grid, tasks = run.grid, run.executors[process].tasks
    sampled, logged = _on_cpu(process.jvm[Group.TASK]), _logged_work(tasks, grid)
    parts = [part for part in sampled.items() if part[0].activity is not Activity.UNKNOWN]
    # Where there are no stacks, the log's own timers have to do.
    timed = {
        name: ratio(logged.time(lambda cell, name=name: cell.activity is name), logged.time())  # type: ignore[misc]
        for name in (Activity.SERIALIZATION, _SHUFFLE)
    }
    timed[Activity.COMPUTE] = 1 - sum(timed.values(), grid.zeros())
    for cell, seconds in sampled.where(lambda cell: cell.activity is Activity.UNKNOWN).items():
        parts += ((cell._replace(activity=name), seconds * part) for name, part in timed.items())
    for python in run.executors[process].pythons:
        parts += ledgers[python].cells.where(lambda cell: cell.resource in ON_CPU).items()
        parts.append((Cell(Activity.COMPUTE, Resource.CPU), python.brief_children_cpu))

    moved = tasks.local_read_bytes + tasks.remote_read_bytes + tasks.shuffle_written_bytes
    shuffling = moved > _SHUFFLING_BYTES_PER_S * (tasks.end_s - tasks.start_s)
    shuffles, sums_up = (_part_of_tasks(tasks, t, grid) for t in (shuffling, aggregating(tasks)))
    named = []
    for cell, seconds in Cells(grid.bins, parts).items():
        # Python pickles a shuffle's rows before the JVM sees them, so no frame says what for.
        beneath = shuffles * (cell.activity is Activity.SERIALIZATION and not cell.enclosing)
        for one, part in ((cell._replace(enclosing=_SHUFFLE), beneath), (cell, 1 - beneath)):
            as_exchange = Cell(*(_EXCHANGE if word is _SHUFFLE else word for word in one))  # type: ignore[arg-type]
            named += [
                (as_exchange, seconds * part * sums_up),
                (one, seconds * part * (1 - sums_up)),
            ]
    return Cells(grid.bins, (part for part in named if part[1].any()))


def _slot_cells(process: Process, run: Run, work: Cells, gap: Series) -> Cells:
    """The time in tasks, as a mean over the slots. In the `gap`, no task ran on any executor."""
    grid, executor, traffic = run.grid, run.executors[process], run.traffic[process]
    tasks, slots = executor.tasks, ratio(executor.slot_time, process.alive)
    on_wire = traffic.wire * slots
    in_tasks = grid.spread(tasks.start_s, tasks.end_s) if len(tasks) else work.time() + on_wire
    in_tasks = np.minimum(in_tasks, (process.alive - gap).clip(0) * slots)
    cells = work.fitted(in_tasks)
    if run.is_log:
        return cells.times(ratio(1, slots))

    fetching = _part_of_tasks(tasks, (tasks.remote_read_bytes > 0) & ~aggregating(tasks), grid)
    shuffling = fetching if len(tasks) else np.ones(grid.bins)
    reading = traffic.asks_far_outside * (_part_of_tasks(tasks, tasks.input_bytes > 0, grid) > 0)
    rest = {Activity.INPUT: (1 - shuffling) * reading, _EXCHANGE: (1 - shuffling) * (1 - reading)}
    moving = ({_SHUFFLE: shuffling} | rest).items()
    pythons = sum((run.traffic[p].states for p in executor.pythons), np.zeros_like(traffic.states))
    threads = process.jvm
    # What the blocked tasks could have been waiting for, the surest first. Shuffle blocks that are
    # read from the local disk put nothing on the wire, and so are never network time.
    for reasons in (
        [
            (
                Cell(Activity.GC, Resource.CPU),
                np.minimum(threads[Group.GC].run, process.alive) * slots,
            )
        ],
        [(Cell(Activity.IDLE, Resource.IDLE), pythons[:, State.ASLEEP])],
        [(Cell(_SHUFFLE, Resource.DISK), threads[Group.TASK].disk)],
        [(Cell(Activity.UNKNOWN, Resource.DISK), pythons[:, State.DISK])],
        [(Cell(name, Resource.NETWORK), on_wire * part) for name, part in moving],
        [(Cell(name, Resource.CPU), threads[Group.TRANSPORT].run * part) for name, part in moving],
    ):
        cells = cells.plus(Cells(grid.bins, reasons).fitted((in_tasks - cells.time()).clip(0)))
    for_blocks = (Cell(_SHUFFLE, Resource.PEER), (in_tasks - cells.time()).clip(0) * fetching)
    return cells.plus(Cells(grid.bins, [for_blocks])).times(ratio(1, slots))

"""The training window: the run without its start-up and teardown."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlprobe.analyzers.grid import Grid, Series
from mlprobe.analyzers.merge.executors import Executor
from mlprobe.analyzers.merge.roles import STAGE_S, Behaviour
from mlprobe.analyzers.platforms.jvm import Group
from mlprobe.analyzers.platforms.rules import WORKING, Tag
from mlprobe.analyzers.reduce.model import Process, State
from mlprobe.analyzers.reduce.stacks import UNSEEN
from mlprobe.analyzers.reduce.threads import STILL_CORES
from mlprobe.analyzers.reduce.training_thread import NEGLIGIBLE_SHARE
from mlprobe.analyzers.vocabulary import Role

# Known training steps narrow the window only if they span this much of it. A few, in a job that is
# mostly other work, do not make the rest start-up.
_STEPS_SPAN = 0.25
# An interpreter that is shutting down has no stacks, for up to this long.
_FINALIZING_S = 10.0
# A sampler attaches within this time, and a Python process spends it importing.
_BEFORE_STACKS_S = 1.0
# Code that runs once, before the loop, is set-up only if it is this short. Otherwise it is a phase.
# These are seconds and a share of its life. There is less doubt where the loop brings the traffic.
_SETUP, _SETUP_BEFORE_EXCHANGES = (2.0, 0.3), (10.0, 0.5)
# Code that exchanges at this part of the job's usual rate is training.
_BUSY_TRAFFIC = 0.5
# A bin at the window's edge counts if no more than this part of it lies outside.
_EDGE_BIN = 0.25


class Window(NamedTuple):
    start_s: float
    end_s: float
    bins: slice
    # Its length over that of its bins, by which their seconds agree with those of exact stacks.
    stretch: float = 1.0

    @classmethod
    def of_bins(cls, start: int, end: int, grid: Grid) -> "Window":
        return cls(grid.time_s(start), grid.time_s(end), slice(start, end))

    @classmethod
    def of_times(cls, start_s: float, end_s: float, grid: Grid) -> "Window":
        start_s, end_s = (float(np.clip(time_s, 0, grid.wall_s)) for time_s in (start_s, end_s))
        start = min(math.ceil(start_s / grid.step_s - _EDGE_BIN), grid.bins - 1)
        end = grid.bins if end_s == grid.wall_s else math.floor(end_s / grid.step_s + _EDGE_BIN)
        end = max(end, start + 1)
        stretch = (end_s - start_s) / (grid.time_s(end) - grid.time_s(start))
        return cls(start_s, end_s, slice(start, end), stretch)

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s


def end_of_startup(process: Process, job_bytes: Series, grid: Grid) -> int:
    """The bin that best divides a stretch of mostly imports and rendezvous from the rest."""
    starting = process.code.starting.copy()
    if process.code.stacks:
        early = slice(0, int(grid.bin_of(process.start_s + _BEFORE_STACKS_S)) + 1)
        starting[early] += process.code.labels[UNSEEN][early]
    # What looks like start-up once training is under way, such as loading a file again, is not.
    stepped = np.cumsum(process.code.stepping)
    starting[stepped > _STEPS_SPAN * stepped[-1]] = 0
    lead = np.cumsum(starting - process.alive / 2)
    born = int(grid.bin_of(process.start_s))
    ready = int(np.argmax(lead)) + 1 if lead.max() > 1e-9 else born
    ready = max(ready, _start_of_loop(process, job_bytes, grid, grid.time_s(ready)))
    # A server that sits in `accept` for good has not been starting all that time.
    idled = not process.alive[ready:].any() and process.cpu_s <= process.alive.sum() / 2
    return born if idled else ready


def _start_of_loop(process: Process, moved: Series, grid: Grid, ready_s: float) -> int:
    """The bin in which the lines that the process keeps coming back to are first seen, if that is
    soon. What comes before runs once, to set up."""
    samples = process.code.samples[process.code.samples.start_s >= ready_s]
    sites: dict[object, int] = {}
    site_of = {n: sites.setdefault(s.site, len(sites)) for n, s in process.code.stacks.items()}
    seen = samples.start_s.groupby(samples["stack"].map(site_of)).agg(["min", "max"])
    life_s = process.end_s - ready_s
    first_s = seen["min"][seen["max"] - seen["min"] > life_s / 2].min()
    if np.isnan(first_s):
        return 0
    first = int(grid.bin_of(first_s + grid.step_s / 2))
    before, prefix_s = moved[: max(first - 1, 0)].sum(), first_s - ready_s
    if prefix_s > 1 and before / prefix_s > _BUSY_TRAFFIC * moved.sum() / life_s:
        return 0
    most_s, most_share = (
        _SETUP_BEFORE_EXCHANGES if before < NEGLIGIBLE_SHARE * moved.sum() else _SETUP
    )
    return first if prefix_s <= min(most_s, most_share * life_s) else 0


def _end_of_work(worker: Behaviour, grid: Grid) -> int:
    """A last stretch without stacks is the interpreter shutting down, unless it is long or traffic
    goes on in it."""
    process, moved = worker.process, worker.traffic.job_bytes
    end = int(np.flatnonzero(process.alive).max(initial=0)) + 1
    seen = np.flatnonzero(process.code.labels[UNSEEN] < process.alive / 2)
    if process.jvm or not len(seen) or (end - seen[-1]) * grid.step_s > _FINALIZING_S:
        return end
    busy = np.flatnonzero(moved > _BUSY_TRAFFIC * moved[seen].mean())
    return int(max(seen[-1], busy.max(initial=0))) + 1


def training_window(roles: dict[Behaviour, Role], grid: Grid, ended_well: bool) -> Window:
    workers = [b for b, role in roles.items() if role is Role.WORKER]
    if not workers:
        return Window.of_bins(0, 0, grid)
    # Training starts when the last of the first team is ready. Later workers are later stages.
    first = min(workers, key=lambda worker: worker.ready)
    joined_s = grid.time_s(first.ready) + _BEFORE_STACKS_S
    team = [w for w in workers if w.process.start_s <= joined_s or w.process in first.traffic.peers]
    start = max(w.ready for w in team if grid.time_s(w.ready) < first.process.end_s or w is first)
    # Whatever a job that failed or hung was doing last is not teardown.
    last_alive = max(int(np.flatnonzero(w.process.alive).max(initial=0)) + 1 for w in workers)
    end = max(_end_of_work(worker, grid) for worker in workers) if ended_well else last_alive

    stepping = sum((b.process.code.stepping for b in roles), grid.zeros())
    steps = np.flatnonzero(stepping[start:end]) + start
    if len(steps) > 1 and steps[-1] - steps[0] + 1 >= _STEPS_SPAN * (end - start):
        # Steps may be sampled far apart, and the time before the first is then part of a step too.
        slack = int(np.percentile(np.diff(steps), 90)) - 1
        seen = sum(b.process.alive - b.process.code.labels[UNSEEN] for b in roles if b.steps)
        # What no stack was seen of cannot be called teardown.
        lost_sight = np.sum(seen * (np.arange(grid.bins) > steps[-1])) < grid.step_s
        if ended_well and not lost_sight:
            end = min(end, int(steps[-1]) + 1 + slack)
        return Window.of_bins(max(start, int(steps[0]) - slack), end, grid)

    # A pool may be started long before its first task, and closed long after its last.
    if all(worker.in_pool for worker in workers):
        tasks = _task_bins(workers, sum((b.traffic.job_bytes for b in roles), grid.zeros()), grid)
        if len(tasks := tasks[(start <= tasks) & (tasks < end)]):
            start, end = int(tasks[0]), int(tasks[-1]) + 1 if ended_well else end
    for b in (b for b, role in roles.items() if role in (Role.DRIVER, Role.LAUNCHER)):
        working = b.traffic.states[:, State.RUNNING] + b.process.brief_children_cpu
        if working[b.ready : start].sum() >= STAGE_S:
            start = b.ready
        if working[end:].sum() >= STAGE_S:
            end = int(np.flatnonzero(b.process.alive).max()) + 1
    return Window.of_bins(min(start, end), end, grid)


def _task_bins(pool: list[Behaviour], moved: Series, grid: Grid) -> NDArray[np.int64]:
    """Those in which a task was seen, or was likely. `moved` is the whole job's traffic."""
    busy = moved > moved.mean()
    for worker in pool:
        code = worker.process.code
        tasks = [
            n
            for n, s in code.stacks.items()
            if Tag.POOL_WORKER in s.tags and s.label.kind in WORKING
        ]
        rows = code.samples[code.samples["stack"].isin(tasks)]
        busy |= grid.spread(rows.start_s, rows.start_s + rows.span_s) > 0
        busy |= np.minimum(code.labels[UNSEEN], worker.process.cpu) > grid.step_s / 2
    return np.flatnonzero(busy)


def task_window(executors: dict[Process, Executor], tasks: pd.DataFrame, grid: Grid) -> Window:
    """From the first task to the last."""
    if len(tasks):
        start_s, end_s = max(tasks.start_s.min(), 0), min(tasks.end_s.max(), grid.wall_s)
        first, last = grid.bin_of([start_s, end_s]).tolist()
        return Window(float(start_s), float(end_s), slice(first, last + 1))
    running = sum(
        sum((python.kernel.cpu for python in executor.pythons), process.jvm[Group.TASK].run)
        for process, executor in executors.items()
    )
    busy = np.flatnonzero(running > STILL_CORES * grid.step_s).tolist() or [0, -1]
    return Window.of_bins(busy[0], busy[-1] + 1, grid)


def counted_time(roles: dict[Behaviour, Role], window: Window, grid: Grid) -> dict[Process, Series]:
    """The part of each bin that counts towards the job's shares, for each process that has any.

    Workers count once they are ready. While there is none, whoever runs the job stands in.
    """
    inside = grid.zeros()
    inside[window.bins] = 1

    def present(b: Behaviour) -> Series:
        return (np.arange(grid.bins) >= b.ready) * (b.process.alive > 0) * 1.0

    counted = {b.process: inside * present(b) for b, role in roles.items() if role is Role.WORKER}
    vacant = inside * ~np.any([grid.zeros(), *(worker.alive for worker in counted)], axis=0)
    for b in reversed(roles):
        if roles[b] in (Role.DRIVER, Role.LAUNCHER):
            counted[b.process] = vacant * present(b)
            vacant = vacant - counted[b.process]
    return {process: part for process, part in counted.items() if part.any()}

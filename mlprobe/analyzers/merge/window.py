"""The training window: the run without its start-up and teardown."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlprobe.analyzers.grid import Grid, Series
from mlprobe.analyzers.merge.executors import Executor
from mlprobe.analyzers.merge.main_stretch import MAIN_SPAN, Span, main_stretch
from mlprobe.analyzers.merge.roles import STAGE_S, Behaviour
from mlprobe.analyzers.platforms.jvm import Group
from mlprobe.analyzers.platforms.rules import WORKING, Tag
from mlprobe.analyzers.reduce.model import Process, State
from mlprobe.analyzers.reduce.stacks import UNSEEN
from mlprobe.analyzers.reduce.threads import LONGEST_GUESS_S, STILL_CORES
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
    gaps: tuple[Span, ...] = ()  # in which its ranks were being restarted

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
        return self.end_s - self.start_s - self.paused_s

    @property
    def paused_s(self) -> float:
        return sum(gap.length_s for gap in self.gaps)

    def parts(self, grid: Grid) -> Series:
        """How much of each bin is training."""
        parts = grid.zeros()
        parts[self.bins] = 1
        for gap in self.gaps:
            parts -= grid.spread(*gap) / grid.step_s
        return parts.round(6).clip(0)

    @property
    def span(self) -> Span:
        return Span(self.start_s, self.end_s)


def end_of_startup(process: Process, job_bytes: Series, grid: Grid) -> int:
    """The bin that best divides a stretch of mostly imports and rendezvous from the rest."""
    starting = process.code.starting.copy()
    born = int(grid.bin_of(process.start_s))
    if process.code.stacks:
        starting += _starting_unseen(process, grid)
    # What looks like start-up once training is under way, such as loading a file again, is not.
    stepped = np.cumsum(process.code.stepping)
    starting[stepped > _STEPS_SPAN * stepped[-1]] = 0
    lead = np.cumsum(starting - process.alive / 2)
    ready = int(np.argmax(lead)) + 1 if lead.max() > 1e-9 else born
    ready = max(ready, _start_of_loop(process, job_bytes, grid, grid.time_s(ready)))
    # A server that sits in `accept` for good has not been starting all that time.
    idled = not process.alive[ready:].any() and process.cpu_s <= process.alive.sum() / 2
    return born if idled else ready


def _starting_unseen(process: Process, grid: Grid) -> Series:
    """The start-up that came before the first stack. If that stack is of imports, it all was."""
    code = process.code
    early = np.arange(grid.bins) <= grid.bin_of(process.start_s + _BEFORE_STACKS_S)
    # On a full machine the first stack can come later than that.
    first = int(np.argmax(process.alive - code.labels[UNSEEN] > 1e-9))
    if code.starting[first] > 0:
        early[: first + 1] = True
    unseen = code.labels[UNSEEN] * early
    if code.starting[early].any():
        return unseen
    return np.minimum(unseen, grid.spread(process.start_s, process.start_s + LONGEST_GUESS_S))


def _start_of_loop(process: Process, moved: Series, grid: Grid, ready_s: float) -> int:
    """The bin in which the lines that the process keeps coming back to are first seen, if that is
    soon. What comes before runs once, to set up."""
    samples = process.code.samples
    starts_s = samples.start_s.to_numpy()
    ends_s = starts_s + samples.span_s.to_numpy()
    codes, serials = pd.factorize(samples["stack"].to_numpy())
    stacks = [process.code.stacks[serial] for serial in serials.tolist()]
    # A wait that a process never leaves, as in a hang, is no loop.
    works = np.array([stack.label.kind in WORKING for stack in stacks], bool)[codes]
    if not works.any():
        return 0
    kept = (ends_s > ready_s) & (starts_s < ends_s[works].max())
    sites: dict[object, int] = {}
    site_of = np.array([sites.setdefault(stack.site, len(sites)) for stack in stacks])[codes]
    since_s = np.full(len(sites), np.inf)
    until_s = np.full(len(sites), -np.inf)
    np.minimum.at(since_s, site_of[kept], starts_s[kept].clip(ready_s))
    np.maximum.at(until_s, site_of[kept], ends_s[kept])
    life_s = process.end_s - ready_s
    looping_since_s = since_s[until_s - since_s > life_s / 2]
    # With no other code seen before the loop, nothing says that it began late.
    if not len(looping_since_s) or (first_s := looping_since_s.min()) == since_s.min():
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
    busy = np.flatnonzero(worker.talks & (moved > _BUSY_TRAFFIC * moved[seen].mean()))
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

    whole = Window.of_bins(min(start, end), end, grid)
    stepping = sum((b.process.code.stepping for b in roles), grid.zeros())
    if window := _of_known_steps(roles, stepping, whole, grid, ended_well):
        return _by_main_stretch(roles, stepping, whole, window, grid, ended_well)

    # A pool may be started long before its first task, and closed long after its last.
    in_tasks = grid.zeros()
    if all(worker.in_pool for worker in workers):
        tasks = _task_bins(workers, sum((b.traffic.job_bytes for b in roles), grid.zeros()), grid)
        if len(tasks := tasks[(start <= tasks) & (tasks < end)]):
            start, end = int(tasks[0]), int(tasks[-1]) + 1 if ended_well else end
            in_tasks[tasks] = 1
    window = Window.of_bins(min(start, end), end, grid)
    window = _by_main_stretch(roles, in_tasks, whole, window, grid, ended_well)
    for b in (b for b, role in roles.items() if role in (Role.DRIVER, Role.LAUNCHER)):
        working = b.traffic.states[:, State.RUNNING] + b.process.brief_children_cpu
        if working[b.ready : window.bins.start].sum() >= STAGE_S:
            window = Window.of_times(grid.time_s(b.ready), window.end_s, grid)
        if working[window.bins.stop :].sum() >= STAGE_S:
            last = int(np.flatnonzero(b.process.alive).max())
            window = Window.of_times(window.start_s, grid.time_s(last + 1), grid)
    return window


def _of_known_steps(
    roles: dict[Behaviour, Role], stepping: Series, whole: Window, grid: Grid, ended_well: bool
) -> Window | None:
    """From the first to the last stack that a framework runs only in training."""
    start, end = whole.bins.start, whole.bins.stop
    steps = np.flatnonzero(stepping[start:end]) + start
    if len(steps) < 2 or steps[-1] - steps[0] + 1 < _STEPS_SPAN * (end - start):
        return None
    # Steps may be sampled far apart, and the time before the first is then part of a step too.
    slack = int(np.percentile(np.diff(steps), 90)) - 1
    seen = sum(b.process.alive - b.process.code.labels[UNSEEN] for b in roles if b.steps)
    # What no stack was seen of cannot be called teardown.
    lost_sight = np.sum(seen * (np.arange(grid.bins) > steps[-1])) < grid.step_s
    if ended_well and not lost_sight:
        end = min(end, int(steps[-1]) + 1 + slack)
    return Window.of_bins(max(start, int(steps[0]) - slack), end, grid)


def _by_main_stretch(
    roles: dict[Behaviour, Role],
    training: Series,
    whole: Window,
    window: Window,
    grid: Grid,
    ended_well: bool,
) -> Window:
    """Set by the program's main statement or loop, if that has most of the signs of `training`.

    `whole` is the workers' time once they are ready, and `window` is the part that has the signs.
    """
    # The statement in which a job hangs outlasts its training.
    if not ended_well and not training.any():
        return window
    workers = [b for b, role in roles.items() if role is Role.WORKER]
    drivers = [b for b, role in roles.items() if role is Role.DRIVER and _sees_most(b, window)]
    span = _drivers_stretch(drivers, workers, whole, window, grid)
    span = span or _workers_stretch(workers, window, grid)
    if not span:
        return window
    span = span if ended_well else span._replace(end_s=window.end_s)
    if span.length_s <= 0 or span == window.span:
        return window
    main = Window.of_times(*span, grid)
    return main if training[main.bins].sum() >= MAIN_SPAN * training[whole.bins].sum() else window


def _drivers_stretch(
    drivers: list[Behaviour], workers: list[Behaviour], whole: Window, window: Window, grid: Grid
) -> Span | None:
    spans = [span for b in drivers if (span := main_stretch(b.process.code, window.span))]
    if not spans:
        return None
    start_s, end_s = max(span.start_s for span in spans), min(span.end_s for span in spans)
    # A pool that stands ready is at work from the driver's call on, before any task is sampled.
    team = [worker for worker in workers if worker.process.alive[window.bins.start]]
    ready_s = max([whole.start_s, *(grid.time_s(worker.ready) for worker in team)])
    if not (start_s >= ready_s and all(worker.in_pool for worker in workers)):
        start_s = max(start_s, window.start_s)
    return Span(start_s, min(end_s, window.end_s))


def _workers_stretch(workers: list[Behaviour], window: Window, grid: Grid) -> Span | None:
    spans = []
    for worker in workers:
        # A pool's members only see tasks come and go.
        if worker.in_pool or not (span := main_stretch(worker.process.code, window.span)):
            return None
        spans.append(span)
    start_s = max(min(span.start_s for span in spans), window.start_s)
    end_s = min(max(span.end_s for span in spans), window.end_s)
    # An asynchronous loop ends before its last exchanges do.
    moved = sum((worker.traffic.job_bytes for worker in workers if worker.talks), grid.zeros())
    after = moved[int(grid.bin_of(end_s)) + 1 : window.bins.stop]
    if len(after) and after.mean() > _BUSY_TRAFFIC * moved[window.bins].mean():
        end_s = window.end_s
    return Span(start_s, end_s)


def _sees_most(driver: Behaviour, window: Window) -> bool:
    seen = driver.process.alive - driver.process.code.labels[UNSEEN]
    return bool(seen[window.bins].sum() >= MAIN_SPAN * window.length_s)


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
        unseen = np.minimum(code.labels[UNSEEN], worker.process.cpu) > grid.step_s / 2
        # One that is first seen waiting for a task was starting until then.
        if len(code.samples) and rows.start_s.min() != code.samples.start_s.min():
            unseen[: int(grid.bin_of(code.samples.start_s.min())) + 1] = False
        busy |= unseen
    return np.flatnonzero(busy)


def task_window(executors: dict[Process, Executor], tasks: pd.DataFrame, grid: Grid) -> Window:
    """From the first task to the last."""
    if len(tasks):
        start_s, end_s = max(tasks.start_s.min(), 0), min(tasks.end_s.max(), grid.wall_s)
        first, last = grid.bin_of([start_s, end_s]).tolist()
        stretch = (end_s - start_s) / max(grid.time_s(last + 1) - grid.time_s(first), 1e-9)
        return Window(float(start_s), float(end_s), slice(first, last + 1), stretch)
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
    inside = window.parts(grid)

    def present(b: Behaviour) -> Series:
        return (np.arange(grid.bins) >= b.ready) * (b.process.alive > 0) * 1.0

    counted = {b.process: inside * present(b) for b, role in roles.items() if role is Role.WORKER}
    vacant = inside * ~np.any([grid.zeros(), *(worker.alive for worker in counted)], axis=0)
    for b in reversed(roles):
        if roles[b] in (Role.DRIVER, Role.LAUNCHER):
            counted[b.process] = vacant * present(b)
            vacant = vacant - counted[b.process]
    return {process: part for process, part in counted.items() if part.any()}

"""The training window: the run without its start-up and teardown."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mlprobe.analyzers.grid import Grid, Series
from mlprobe.analyzers.model import Process, State
from mlprobe.analyzers.stacks import UNSEEN

# Known training steps narrow the window only if they span this much of it. A few, in a job that is
# mostly other work, do not make the rest start-up.
_STEPS_SPAN = 0.25
_STEPS_SPAN_S = 2.0
# An interpreter that is shutting down has no stacks either, for up to this long.
_FINALIZING_S = 10.0
_MOSTLY = 0.8
# py-spy attaches within this time, and a Python process spends it importing.
_BEFORE_STACKS_S = 1.0
# Work that a driver does before it starts its workers is part of the job from this length on.
_DRIVER_WORK_S = 3.0
# Code that runs once, before the loop, is set-up only if it is this short. Otherwise it is a phase.
# These are seconds and a share of its life. There is less doubt where the loop brings the traffic.
_SETUP, _SETUP_BEFORE_EXCHANGES = (2.0, 0.3), (10.0, 0.5)
_SETUP_TRAFFIC = 0.02
# Code that exchanges at this part of the job's usual rate is training already.
_BUSY_TRAFFIC = 0.5


class Window(NamedTuple):
    start: int
    end: int

    @property
    def bins(self) -> slice:
        return slice(self.start, self.end)


def end_of_startup(process: Process, grid: Grid) -> int:
    """The bin that best divides a stretch of mostly imports and rendezvous from the rest."""
    starting = process.phases["startup"].copy()
    if process.stacks:
        early = slice(0, int(grid.bin_of(process.start_s + _BEFORE_STACKS_S)) + 1)
        starting[early] += process.labels[UNSEEN][early]
    lead = np.cumsum(starting - process.alive / 2)
    born = int(grid.bin_of(process.start_s))
    ready = int(np.argmax(lead)) + 1 if lead.max() > 1e-9 else born
    ready = max(ready, _start_of_loop(process, grid, grid.time_s(ready)))
    # A server that sits in `accept` for good has not been starting all that time.
    return (
        ready
        if process.alive[ready:].sum() > 0 or process.cpu_s > 0.5 * process.alive.sum()
        else born
    )


def _start_of_loop(process: Process, grid: Grid, ready_s: float) -> int:
    """The bin in which the lines that the process keeps coming back to are first seen, if that is
    soon. What comes before runs once, to set up."""
    samples = process.samples[process.samples.start_s >= ready_s]
    sites, _ = pd.factorize(pd.Series([stack.site for stack in process.stacks], dtype=object))
    seen = samples.start_s.groupby(sites[samples["stack"]]).agg(["min", "max"])
    life_s = process.end_s - ready_s
    first_s = seen["min"][seen["max"] - seen["min"] > life_s / 2].min()
    if np.isnan(first_s):
        return 0
    first, moved = int(grid.bin_of(first_s + grid.step_s / 2)), process.series["job_bytes"]
    before, prefix_s = moved[: max(first - 1, 0)].sum(), first_s - ready_s
    if prefix_s > 1 and before / prefix_s > _BUSY_TRAFFIC * moved.sum() / life_s:
        return 0
    starts_exchanging = before < _SETUP_TRAFFIC * moved.sum()
    most_s, most_share = _SETUP_BEFORE_EXCHANGES if starts_exchanging else _SETUP
    return first if prefix_s <= min(most_s, most_share * life_s) else 0


def training_window(processes: list[Process], grid: Grid, ended_well: bool) -> Window:
    workers = [process for process in processes if process.role == "worker"]
    if not workers:
        return Window(0, 0)
    # Training starts when the last of the first team is ready. Later workers are later stages.
    first = min(workers, key=lambda worker: worker.ready)
    first_ready_s = grid.time_s(first.ready)
    team = [w for w in workers if w.start_s <= first_ready_s + _BEFORE_STACKS_S or w in first.peers]
    start = max(w.ready for w in team if grid.time_s(w.ready) < first.end_s or w is first)
    end = max(int(np.flatnonzero(worker.alive).max(initial=0)) + 1 for worker in workers)

    steps = np.flatnonzero(sum(p.phases["step"] for p in processes)[start:end] > 0) + start  # type: ignore[index]
    span = steps[-1] - steps[0] + 1 if len(steps) else 0
    if span >= max(_STEPS_SPAN * (end - start), _STEPS_SPAN_S / grid.step_s):
        # Steps may be sampled far apart, and the time before the first is then part of a step too.
        slack = int(np.percentile(np.diff(steps), 90)) - 1
        # Whatever a job that failed or hung was doing last is not teardown.
        last = min(end, int(steps[-1]) + 1 + slack) if ended_well else end
        last = _past_lost_stacks(processes, Window(int(steps[0]), last), end, grid)
        return Window(max(start, int(steps[0]) - slack), last)

    for driver in (p for p in processes if p.role in ("driver", "launcher")):
        working = driver.states[:, State.RUNNING] + driver.series["brief_children_cpu"]
        if working[driver.ready : start].sum() >= _DRIVER_WORK_S:
            start = driver.ready
        if working[end:].sum() >= _DRIVER_WORK_S:
            end = int(np.flatnonzero(driver.alive).max()) + 1
    return Window(min(start, end), end)


def _past_lost_stacks(processes: list[Process], steps: Window, end: int, grid: Grid) -> int:
    """A last stretch without stacks is still training if it is long, or while traffic goes on."""
    tail = slice(steps.end, end)
    unseen_s = min(p.labels[UNSEEN][tail].sum() for p in processes if p.phases["step"].any())
    if unseen_s < max(_STEPS_SPAN_S, _MOSTLY * (end - steps.end) * grid.step_s):
        return steps.end
    moved = sum((process.series["job_bytes"] for process in processes), grid.zeros())
    busy = np.flatnonzero(moved[tail] > _BUSY_TRAFFIC * moved[steps.bins].mean())
    return end if unseen_s > _FINALIZING_S else steps.end + int(busy.max(initial=-1)) + 1


def counted_time(processes: list[Process], window: Window, grid: Grid) -> dict[Process, Series]:
    """The part of each bin that counts towards the job's shares, for each process that has any.

    Workers count once they are ready. While there is none, whoever runs the job stands in.
    """
    inside = grid.zeros()
    inside[window.bins] = 1
    index = np.arange(grid.bins)
    counted = {
        p: inside * (index >= p.ready) * (p.alive > 0) for p in processes if p.role == "worker"
    }
    vacant = inside * ~np.any([grid.zeros(), *(worker.alive for worker in counted)], axis=0)
    for process in reversed(processes):
        if process.role in ("driver", "launcher"):
            counted[process] = vacant * (index >= process.ready) * (process.alive > 0)
            vacant = vacant - counted[process]
    return {process: part for process, part in counted.items() if part.any()}

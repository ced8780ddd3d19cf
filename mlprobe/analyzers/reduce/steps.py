"""Each process's steps: by its own marks, by its training loop, or by its backward passes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from mlprobe.analyzers.reduce.clock import Clock
from mlprobe.analyzers.reduce.loops import FASTEST, Loop, Turns, outer_loops, usual_step_s
from mlprobe.analyzers.reduce.model import Process, ProcessLifetime
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.reduce.step_loop import (
    MOST,
    SHORTEST_STEP_S,
    LoopEvidence,
    known_unit,
    outermost,
    step_loop,
)
from mlprobe.analyzers.reduce.step_series import StepSeries
from mlprobe.analyzers.reduce.stretches import stretches
from mlprobe.analyzers.reduce.tasks import only_caches
from mlprobe.analyzers.vocabulary import Unit
from mlprobe.recording.reader import Recording

FEWEST_STEPS = 2
# If a loop begins again and nothing counts how often, each run must be seen this many times.
_LOOKS_PER_RUN = 4
# A process is found a little after it starts.
_FOUND_S = 0.5


def count_steps(
    recording: Recording,
    clock: Clock,
    lives: Mapping[int, ProcessLifetime],
    stacks: list[Stack],
    spark_jobs: pd.DataFrame,
) -> Iterator[tuple[ProcessLifetime, StepSeries | str]]:
    """Or why a process that had loops has none."""
    samples, counts = (
        dict(iter(table.assign(time_s=clock.seconds(table.t_us)).groupby("process")))
        for table in (recording["loop_samples"], recording["step_counts"])
    )
    named = recording["loops"].set_index("loop")[["stack", "last_line", "names"]]
    for serial, process in lives.items():
        if not isinstance(process, Process) or not (serial in samples or serial in counts):
            continue
        # The steps that a new process made before our first look are known from its position.
        earliest_s = np.inf
        if serial in samples and (samples[serial].thread < 0).any():
            ticks_s = np.r_[clock.seconds(0), clock.ticks_s]
            earliest_s = ticks_s[max(np.searchsorted(ticks_s, process.start_s - _FOUND_S) - 1, 0)]
        backward, marks = (_counter(counts.get(serial), marked, earliest_s) for marked in (0, 1))
        evidence = LoopEvidence(process.code.stack_seconds(), backward)
        loop = None
        if serial in samples:
            loops = outer_loops(samples[serial], named, stacks, earliest_s)
            loop = step_loop(
                [one for one in loops if not only_caches(spark_jobs, *one.span_s)], evidence
            )
        series = _of_loop(loop, evidence) if loop else ""
        if backward and not (isinstance(series, StepSeries) and series.confirmed):
            series = _of_backward(backward, loop if loop and evidence.confirms(loop) else None)
        if marks:
            series = _of_marks(marks, counts[serial], series)
        if isinstance(series, StepSeries) and backward:
            passes = np.interp([series.start_s, series.end_s], backward.times_s, backward.begun)
            series = replace(series, backward_passes=round(np.ptp(passes)))
        if series:
            yield process, series


def _counter(rows: pd.DataFrame | None, marked: int, earliest_s: float) -> Turns | None:
    if rows is None:
        return None
    rows = rows[rows.marked == marked].sort_values("time_s")
    times_s, counts = rows.time_s.to_numpy(), np.maximum.accumulate(rows["count"].to_numpy())
    if not len(rows) or not (step_s := usual_step_s(times_s, counts)):
        return None
    # A fork has its parent's count.
    if 0 < counts[0] * step_s <= FASTEST * (times_s[0] - earliest_s):
        start_s = max(times_s[0] - counts[0] * step_s, earliest_s)
        times_s, counts = np.r_[start_s, times_s], np.r_[0, counts]
    return Turns(times_s, counts, np.ones(len(counts), bool))


def _of_loop(loop: Loop, evidence: LoopEvidence) -> StepSeries | str:
    place, turns, confirmed = loop.line.place, loop.turns, evidence.confirms(loop)
    if not turns:
        return f"The loop at {place} has no position that can be read from outside."
    parent = loop.parent
    if turns.runs > 1:
        in_tasks = not parent or not parent.turns or parent.is_pythons
        if in_tasks and not confirmed and loop.open_s < SHORTEST_STEP_S * loop.turn_count:
            return f"The turns of the loop at {place} are too brief to be steps."
        if not (parent and parent.turns) and len(loop.rows) < _LOOKS_PER_RUN * loop.entries:
            return f"The loop at {place} begins again too often, and nothing counts how often."
    if (table := stretches(turns))["count"].sum() < FEWEST_STEPS:
        return f"The loop at {place} made fewer than {FEWEST_STEPS} whole turns."
    # Where the epochs were never seen beyond the steps, the steps tell their ends better.
    start_s, end_s = (epochs := outermost(loop)).span_s
    outer, own = epochs.rows.look.iloc, loop.rows.look[loop.rows.position > 0].iloc
    start_s = start_s if outer[0] < own[0] else table.start_s.iloc[0]
    end_s = end_s if outer[-1] > own[-1] else table.end_s.iloc[-1]
    # The recording may have begun or ended in the middle of a step.
    start_s = turns.times_s[0] if turns.begun[0] else start_s
    end_s = turns.times_s[-1] if turns.inside[-1] else end_s
    done = None if turns.before is None else turns.before + int(turns.begun[-1]) - 1
    start_s, end_s = min(start_s, table.start_s.iloc[0]), max(end_s, table.end_s.iloc[-1])
    unit = known_unit(loop) or Unit.LOOP
    return StepSeries(unit, table, start_s, end_s, confirmed, loop.line, done, turns.total)


def _of_backward(passes: Turns, loop: Loop | None) -> StepSeries:
    """A step is taken from one pass to the next, and training to begin half a step earlier."""
    step_s = usual_step_s(passes.times_s, passes.begun)
    changes = np.flatnonzero(np.diff(passes.begun))
    start_s = float(passes.times_s[changes[0] : changes[0] + 2].mean()) - step_s / 2
    last_s = float(passes.times_s[changes[-1] + 1])
    end_s = last_s + step_s / 2
    if loop:
        epochs = outermost(loop)
        # A new thread is first looked at when its loop is already under way.
        start_s = min(start_s, epochs.span_s[0]) if epochs.inside[0] else epochs.span_s[0]
        end_s = epochs.span_s[1]
    if passes.begun[0]:
        start_s = max(start_s, passes.times_s[0])
    looks = slice(changes[-1] + 2)
    closing_s = max(min(last_s + step_s, end_s), last_s + 1e-6)
    times_s = np.r_[passes.times_s[looks], closing_s, closing_s + 1e-6]
    begun = np.r_[passes.begun[looks], passes.begun[-1] + np.arange(2)]
    table = stretches(Turns(times_s, begun, np.ones(len(begun), bool)))
    line = loop.line if loop else None
    return StepSeries(Unit.BACKWARD, table, start_s, end_s, True, line, int(passes.begun[-1]))


def _of_marks(marks: Turns, rows: pd.DataFrame, counted: StepSeries | str) -> StepSeries:
    """A mark ends a step. What else was counted knows when the first began, and the last epoch's
    evaluation ended."""
    step_s = usual_step_s(marks.times_s, marks.begun)
    changes = np.flatnonzero(np.diff(marks.begun))
    first_s, last_s = marks.times_s[changes[[0, -1]] + 1].tolist()
    start_s = first_s - (marks.begun[changes[0] + 1] - marks.begun[0]) * step_s
    end_s, line, total = last_s, None, None
    count = int(np.ptp(marks.begun))
    if isinstance(counted, StepSeries) and counted.start_s <= first_s:
        if min(counted.end_s, last_s) - first_s >= MOST * (last_s - first_s):
            start_s, end_s, line = counted.start_s, max(counted.end_s, last_s), counted.line
        if abs(counted.count - count) <= FEWEST_STEPS + (1 - MOST) * count:
            total = counted.total
    times_s, begun = marks.times_s, marks.begun + 1
    if not marks.begun[0]:
        later = times_s > start_s
        times_s = np.r_[start_s - 1e-6, start_s, times_s[later]]
        begun = np.r_[0, 1, begun[later]]
    table = stretches(Turns(times_s, begun, np.ones(len(begun), bool)))
    marked = rows[rows.marked == 1]
    samples = np.ptp(marked.samples.to_numpy()) / np.ptp(marked["count"].to_numpy())
    done = int(marks.begun[-1])
    return StepSeries(Unit.MARK, table, start_s, end_s, True, line, done, total, samples or None)

"""Each process's steps: by its marks, its optimizer, its loop or its backward passes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from mlprobe.analyzers.reduce.batches import has_other_passes, samples_per_pass
from mlprobe.analyzers.reduce.clock import Clock
from mlprobe.analyzers.reduce.loops import FASTEST, Loop, Turns, outer_loops, usual_step_s
from mlprobe.analyzers.reduce.model import Process, ProcessLifetime
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.reduce.step_loop import (
    MOST,
    SHORTEST_STEP_S,
    LoopEvidence,
    known_unit,
    loop_at,
    outermost,
    step_loop,
)
from mlprobe.analyzers.reduce.step_series import StepSeries
from mlprobe.analyzers.reduce.stretches import stretches
from mlprobe.analyzers.reduce.tasks import only_caches
from mlprobe.analyzers.reduce.updates import Updates, updates_of
from mlprobe.analyzers.vocabulary import Unit
from mlprobe.recording.reader import Recording

FEWEST_STEPS = 2
# If a loop begins again and nothing counts how often, each run must be seen this many times.
_LOOKS_PER_RUN = 4
# A process is found a little after it starts.
_FOUND_S = 0.5
_TABLES = ("loop_samples", "step_counts", "updates", "batches")


def count_steps(
    recording: Recording,
    clock: Clock,
    lives: Mapping[int, ProcessLifetime],
    stacks: list[Stack],
    spark_jobs: pd.DataFrame,
) -> Iterator[tuple[ProcessLifetime, StepSeries | str]]:
    """Or why a process that had loops has none."""
    samples, counts, optimizers, batches = (
        dict(iter(table.assign(time_s=clock.seconds(table.t_us)).groupby("process")))
        for table in (recording[name] for name in _TABLES)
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
        loops = []
        if serial in samples:
            loops = list(outer_loops(samples[serial], named, stacks, earliest_s))
        updates = None
        if backward and serial in optimizers:
            updates = updates_of(optimizers[serial], backward)
        if wanted := recording.header.step_loop:
            series = _of_chosen_loop(loop_at(loops, wanted), evidence) if loops else ""
        else:
            training = [loop for loop in loops if not only_caches(spark_jobs, *loop.span_s)]
            series = _unmarked(step_loop(training, evidence), evidence, updates)
            if marks:
                series = _of_marks(marks, counts[serial], series)
        if isinstance(series, StepSeries) and backward:
            size = None
            if serial in batches:
                size = samples_per_pass(batches[serial]["size"], process, loops, evidence)
            series = _with_passes(series, process, backward, updates, size)
        if series:
            yield process, series


def _unmarked(
    loop: Loop | None, evidence: LoopEvidence, updates: Updates | None
) -> StepSeries | str:
    series = _of_loop(loop, evidence) if loop else ""
    if not evidence.backward:
        return series
    if not (isinstance(series, StepSeries) and series.confirmed):
        series = _of_backward(evidence.backward, loop if loop and evidence.confirms(loop) else None)
    if updates and updates.made[-1] >= FEWEST_STEPS:
        return _of_updates(updates, evidence.backward, series, loop)
    return series


def _of_chosen_loop(loop: Loop | str, evidence: LoopEvidence) -> StepSeries | str:
    if isinstance(loop, str):
        return loop
    series = _of_loop(loop, evidence)
    return series if isinstance(series, str) else replace(series, confirmed=True)


def _with_passes(
    series: StepSeries,
    process: Process,
    backward: Turns,
    updates: Updates | None,
    batch_size: float | None,
) -> StepSeries:
    passes = np.interp([series.start_s, series.end_s], backward.times_s, backward.begun)
    each = float(np.ptp(passes)) / max(series.count, 1)
    # The steps at either end may be cut, and their passes still counted.
    if abs(each - round(each)) * series.count <= round(each) * bool(backward.begun[0]) + 1:
        each = round(each)
    if updates and series.unit is Unit.UPDATE:
        each = updates.passes_each
    known = {setting.instance for setting in process.settings if setting.owner == "Optimizer"}
    several = updates.optimizers > 1 if updates else len(known) > 1
    # A marked step or a chosen loop may hold many updates, whose gradients are not added up.
    holds_updates = updates and updates.made[-1] * MOST > series.count + FEWEST_STEPS
    return replace(
        series,
        backward_passes=round(np.ptp(passes)),
        passes_per_step=None if several or holds_updates or has_other_passes(process) else each,
        samples_per_pass=batch_size,
        samples_per_step=series.samples_per_step or (batch_size and batch_size * each),
    )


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
    return StepSeries(
        unit, table, start_s, end_s, confirmed, loop.line, done, turns.total, by_loop=True
    )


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


def _of_updates(
    updates: Updates, backward: Turns, counted: StepSeries, loop: Loop | None
) -> StepSeries:
    """An update ends a step. What else was counted knows when training began and ended."""
    times_s, made = updates.times_s, updates.made
    count = int(made[-1])
    joined = bool(backward.begun[0])  # in the middle of a step, which is then not counted
    if counted.by_loop and counted.count == count - joined:
        return replace(counted, unit=Unit.UPDATE)
    changes = np.flatnonzero(np.diff(made, prepend=0))
    start_s = min(counted.start_s, times_s[changes[0]] - 1e-5)
    end_s = max(counted.end_s, times_s[changes[-1]])
    begun = made + 1
    if not joined:
        first_s = counted.span_s()[0] if counted.by_loop else start_s
        first_s = min(first_s, times_s[changes[0]] - 1e-5)
        later = times_s > first_s
        times_s = np.r_[first_s - 1e-6, first_s, times_s[later]]
        begun = np.r_[0, 1, begun[later]]
    inside = np.ones(len(begun), bool)
    if counted.by_loop and loop and loop.turns and counted.count >= MOST * count:
        # What lies between two runs of the loop over batches is no part of a step.
        looks_s = loop.turns.times_s
        every_s = np.union1d(times_s, looks_s[(looks_s > times_s[0]) & (looks_s < times_s[-1])])
        inside = np.interp(every_s, looks_s, loop.turns.inside) > 0
        times_s, begun = every_s, begun[np.searchsorted(times_s, every_s, "right") - 1]
    table = stretches(Turns(times_s, begun, inside))
    if table["count"].sum() < FEWEST_STEPS:
        return counted
    per_turn = _updates_per_turn(count, max(counted.count + joined, 1))
    done, total = updates.done, None
    if done is None and not joined:
        done = count
    if counted.by_loop and counted.done is not None:
        done = round(counted.done * per_turn) if done is None else done
        total = counted.total and done + round((counted.total - counted.done) * per_turn)
    return StepSeries(Unit.UPDATE, table, start_s, end_s, True, counted.line, done, total)


def _updates_per_turn(updates: float, turns: float) -> float:
    """The two are read at different moments, so either may be one ahead of the other."""
    seen = updates / turns
    whole = round(seen) if seen >= 1 else 1 / round(turns / max(updates, 1))
    return whole if abs(updates - whole * turns) <= max(whole, 1) else seen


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

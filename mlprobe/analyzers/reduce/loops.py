"""A thread's loops as a tree, and each one's turns added up over all the times that it ran."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlprobe.analyzers.reduce.stacks import Frame, Stack

Times = NDArray[np.float64]
Counts = NDArray[np.int64]

# Between two looks, a loop may have run this many times as fast as it usually does.
FASTEST = 3.0


class Turns(NamedTuple):
    """The turns that a loop had begun at each look. Its end counts as the start of one more."""

    times_s: Times
    begun: Counts
    inside: NDArray[np.bool_]
    runs: int = 1  # how often it began
    length: int | None = None  # of one run, if it says so or has shown it
    before: int | None = None  # the turns that came before `begun` counts, since the job began
    total: int | None = None  # that the job will make


@dataclass(eq=False)
class Loop:
    stack: Stack  # of its own line
    last_line: int
    names: str
    times_s: Times  # of every look at its thread
    earliest_s: float  # at which it could have begun
    rows: pd.DataFrame  # `look`, `lap`, `position` and `length`, wherever it was seen
    parent: "Loop | None" = None
    children: list["Loop"] = field(default_factory=list)

    @property
    def line(self) -> Frame:
        return self.stack.frames[-1]

    @property
    def is_pythons(self) -> bool:
        """Whether it is in the standard library."""
        return not (self.line.users or self.line.package)

    @cached_property
    def inside(self) -> NDArray[np.bool_]:
        inside = np.zeros(len(self.times_s), bool)
        inside[self.rows.look.to_numpy()] = True
        return inside

    @cached_property
    def open_s(self) -> float:
        return float(time_inside(self.times_s, self.inside)[-1])

    @property
    def entries(self) -> int:
        """How often it was seen to begin."""
        gaps = np.count_nonzero(np.diff(self.rows.look.to_numpy()) > 1)
        return 1 + max(int(gaps), int(np.ptp(self.rows.lap.to_numpy())))

    @property
    def span_s(self) -> tuple[float, float]:
        """From its first start to its last end, each halfway between two looks."""
        first, last = self.rows.look.to_numpy()[[0, -1]]
        before, after = self.times_s[max(first - 1, 0) : first + 1], self.times_s[last : last + 2]
        return float(before.mean()), float(after.mean())

    def holds(self, stack: Stack) -> bool:
        *callers, line = self.stack.frames
        if len(stack.frames) <= len(callers):
            return False
        frame = stack.frames[len(callers)]
        within = frame[:2] == line[:2] and line.line <= frame.line <= self.last_line
        return within and list(stack.frames[: len(callers)]) == callers

    @cached_property
    def turns(self) -> Turns | None:
        """`None` if it has no position that can be read."""
        rows = self.rows[self.rows.position > 0]
        return _add_up(self, rows) if 2 * len(rows) > (self.rows.position < 0).sum() else None

    @property
    def turn_count(self) -> int:
        return int(np.ptp(self.turns.begun)) - 1 if self.turns else 0


def time_inside(times_s: Times, inside: NDArray[np.bool_]) -> Times:
    """A clock that runs only inside a loop, at each look."""
    return np.r_[0, np.cumsum(np.diff(times_s) * (inside[1:] / 2 + inside[:-1] / 2))]


def outer_loops(
    samples: pd.DataFrame, named: pd.DataFrame, stacks: list[Stack], earliest_s: float
) -> Iterator[Loop]:
    """Of one process's threads. `samples` has `time_s`, and `named` is indexed by loop."""
    for _, rows in samples.groupby("thread"):
        rows = rows.sort_values("time_s", kind="stable")
        times_s, looks = np.unique(rows.time_s.to_numpy(), return_inverse=True)
        nested = np.diff(looks, prepend=-1) == 0
        rows = rows.assign(look=looks, parent=np.where(nested, np.roll(rows.loop, 1), -1))
        loops: dict[object, Loop] = {}
        for serial, own in rows[rows.loop.isin(named.index)].groupby("loop", sort=False):
            stack, last_line, names = named.loc[[serial]].to_numpy()[0]
            loop = loops[serial] = Loop(stacks[stack], last_line, names, times_s, earliest_s, own)
            if parent := loops.get(own.parent.iloc[0]):
                loop.parent = parent
                parent.children.append(loop)
            else:
                yield loop


def usual_step_s(times_s: Times, begun: Counts, same_run: NDArray[np.bool_] | bool = True) -> float:
    """Roughly the median, from the looks that found the position changed. 0 if too few did."""
    same = np.broadcast_to(same_run, len(times_s) - 1)
    changes = np.flatnonzero((np.diff(begun) > 0) & same) + 1
    runs = np.r_[0, np.cumsum(~same)][changes]
    together = runs[1:] == runs[:-1]
    steps = np.diff(begun[changes])[together]
    if not len(steps):
        return 0.0
    return quantile(np.diff(times_s[changes])[together] / steps, steps, 0.5)


def quantile(values: Times, counts: Counts, part: float) -> float:
    order = np.argsort(values)
    middles = np.cumsum(counts[order]) - counts[order] / 2
    return float(np.interp(part * counts.sum(), middles, values[order]))


def _add_up(loop: Loop, rows: pd.DataFrame) -> Turns:
    times_s = loop.times_s
    looks, laps, positions, lengths = rows[["look", "lap", "position", "length"]].to_numpy().T
    outer = loop.parent.turns if loop.parent else None
    outer_turns = outer.begun[-len(times_s) :] if outer else np.zeros(len(times_s), int)
    # A counter that never falls back runs on from one epoch to the next.
    restarts = laps[-1] > laps[0] or lengths.max() > 0
    new_runs = np.maximum(np.diff(laps), np.diff(outer_turns[looks])) * restarts
    firsts = np.flatnonzero(np.r_[True, new_runs > 0])
    lasts = np.r_[firsts[1:] - 1, len(looks) - 1]
    longest = max(int(positions.max()), 1)
    step_s = usual_step_s(times_s[looks], positions, new_runs == 0)
    step_s = step_s or max(loop.open_s, 1e-3) / (longest * (1 + new_runs.sum()))

    # The steps that would fit between a run's ends and the looks beside them.
    padded_s = np.r_[min(loop.earliest_s, times_s[0]), times_s, times_s[-1]]
    before = (times_s[looks[firsts]] - padded_s[looks[firsts]]) / step_s
    after = (padded_s[looks[lasts] + 2] - times_s[looks[lasts]]) / step_s
    # A loop may count from 1, or from where an earlier job stopped.
    starts = positions[firsts] - 1
    first_turns_seen = np.sum((looks[firsts] > 0) / (1 + FASTEST * before))
    origin = int(positions.min()) - 1 if first_turns_seen > 0.5 else 0
    from_origin = starts - origin <= FASTEST * before + 0.5
    # It was running before the recording was.
    joined = looks[0] == 0 and not (from_origin[0] and loop.earliest_s < times_s[0])
    bases = np.where(from_origin, origin, starts - np.floor(before / 2)).astype(int)
    bases[0] = starts[0] if joined else bases[0]
    # It may also break off before its end, or be killed.
    stated = lengths[lasts]
    shown = longest if len(firsts) > 1 else -1
    ends = np.minimum(positions[lasts] + np.floor(after / 2), longest if shown > 0 else np.inf)
    for end in (np.full(len(lasts), shown), stated):
        reached = (end > 0) & (end - positions[lasts] <= FASTEST * after + 0.5)
        ends = np.where(reached, np.maximum(end, positions[lasts]), ends)
    sizes = ends.astype(int) - bases
    usual = max(int(np.median(ends)) if len(ends) > 2 else int(ends.max()), origin + 1) - origin

    # Whole runs can fall between two looks. The outer loop knows, unless its turns took too long.
    missed = np.r_[0, new_runs[firsts[1:] - 1] - 1, 0]
    if outer and restarts and loop.parent:
        missed[0] = (outer_turns[looks[0]] - outer.begun[0] - 1) * (not joined)
        missed[-1] = outer.begun[-1] - outer_turns[looks[-1]] - (not outer.inside[-1])
    missed = missed.clip(0, np.floor(FASTEST * np.r_[before, after[-1]] / usual)).astype(int)
    done = np.cumsum(np.r_[0, sizes] + missed * usual)

    begun = np.zeros(len(times_s) + 1, int)
    begun[looks[lasts] + 1] = done[:-1] + sizes
    run_of = np.searchsorted(firsts, np.arange(len(looks)), "right") - 1
    begun[looks] = (done[:-1] - bases)[run_of] + positions
    begun[looks[-1] + 1] = done[-1] + 1
    begun = np.maximum.accumulate(begun)[:-1]
    inside = np.zeros(len(times_s), bool)
    inside[looks] = True
    if looks[0] == 0 and not joined:
        # It began before the first look, as many steps before its next change as it had then made.
        mean_s = np.ptp(times_s[looks]) / max(np.ptp(begun[looks]), 1)
        next_look = int(np.argmax(begun > begun[0]))
        start_s = np.clip(times_s[next_look] - (begun[next_look] - 1) * mean_s, *padded_s[:2])
        times_s = np.r_[start_s - 2e-6, start_s - 1e-6, times_s]
        begun, inside = np.r_[0, 1, begun], np.r_[True, True, inside]
    is_cut_short = len(firsts) > 1 and usual + origin < stated[-1]
    length = usual if shown > 0 else None
    origin = origin if origin == 1 or len(firsts) > 1 else 0  # a job that resumed keeps its numbers
    length = int(stated[-1]) - origin if stated[-1] > 0 and not is_cut_short else length
    turns = Turns(times_s, begun, inside, len(firsts), length, int(bases[0]) - origin, length)
    if not outer:
        return turns if len(firsts) == 1 else turns._replace(before=None, total=None)
    return _within(turns, outer, outer_turns[looks[[0, -1]]] - [missed[0], 0])


def _within(turns: Turns, outer: Turns, outer_turns: Counts) -> Turns:
    """With its progress over all epochs, given the outer loop's turn at its first and last look."""
    epochs = None if outer.before is None else outer.before + int(outer_turns[0]) - 1
    if turns.length:
        before = None if epochs is None else epochs * turns.length + (turns.before or 0)
        return turns._replace(before=before, total=outer.total and outer.total * turns.length)
    runs_on = outer_turns[1] > outer_turns[0]
    return turns if runs_on or epochs == 0 else turns._replace(before=None)

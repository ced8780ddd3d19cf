"""From the looks at a process's optimizers to one count of its updates."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from mlprobe.analyzers.reduce.loops import Counts, Times, Turns
from mlprobe.analyzers.reduce.step_loop import MOST

# An optimizer's passes for each update are measured to about this part.
_RATE_ERROR = 0.1
# So many looks show where between two updates an optimizer was found, or was left.
_NEAR_LOOKS = 20


class Updates(NamedTuple):
    times_s: Times
    made: Counts  # since the process began, or since it was attached to
    done: int | None  # by the optimizer's own count, which a resumed job carries on
    optimizers: int  # that took turns
    passes_each: float  # backward passes


class _End(NamedTuple):
    time_s: float
    passes: int


class _Optimizer(NamedTuple):
    times_s: Times
    counts: Counts
    passes: Counts
    own: bool  # whether its count began at 0
    end: _End | None  # if it was freed, or passes went on after the last look at it

    @property
    def active_s(self) -> tuple[float, float]:
        changes = np.flatnonzero(np.diff(self.counts))
        return self.times_s[changes[0]], self.times_s[changes[-1] + 1]

    @property
    def passes_each(self) -> float:
        """Between looks that followed an update, which are at about the same point of a step."""
        after = np.flatnonzero(np.diff(self.counts)) + 1
        ends = after[[0, -1]] if len(after) > 1 else [0, -1]
        each = float(np.ptp(self.passes[ends]) / np.ptp(self.counts[ends]))
        # Either end may be up to a step's passes late.
        whole = max(round(each), 1)
        return whole if abs(each - whole) * np.ptp(self.counts[ends]) <= whole else each


def updates_of(rows: pd.DataFrame, backward: Turns) -> Updates | None:
    """`None` unless the optimizers that could be read account for most of the backward passes.

    Of optimizers that take turns, the one that steps most often counts. Those that follow one
    another, as in the folds of a cross-validation, add up.
    """
    by_address = (_optimizers(own, backward) for _, own in rows.groupby("optimizer"))
    teams = _teams(list(chain.from_iterable(by_address)))
    if not teams:
        return None
    times_s, made = [], []
    since_s, since_passes = -np.inf, int(backward.begun[0])
    total, explained = 0, 0.0
    for team in teams:
        leader = max(team, key=lambda one: np.ptp(one.counts) + _before(one, since_passes))
        its_times_s, its_made = _made(leader, backward, since_s, since_passes)
        times_s.append(its_times_s)
        made.append(total + its_made)
        total += int(its_made[-1])
        began_at = _passes_when_begun(leader, since_passes)
        after = _after(leader, since_passes)
        since_s = leader.active_s[1]
        # One that is kept after its work is still looked at, while another makes the passes.
        since_passes = int(leader.passes[np.argmax(leader.counts)])
        if leader.end and after:
            since_s, since_passes = leader.end
        explained += since_passes - began_at
    passes = int(np.ptp(backward.begun))
    # A job that is stopped has begun a step that it does not end.
    if explained + leader.passes_each < MOST * passes:
        return None
    usual = leader.passes_each
    order = np.argsort(np.concatenate(times_s), kind="stable")
    return Updates(
        np.concatenate(times_s)[order],
        np.maximum.accumulate(np.concatenate(made)[order]),
        int(leader.counts[-1]) + after if leader.own and len(teams) == 1 else None,
        max(map(len, teams)),
        float(usual if abs(explained - usual * total) <= usual * len(teams) else explained / total),
    )


def _optimizers(rows: pd.DataFrame, backward: Turns) -> Iterator[_Optimizer]:
    """Those that were seen at one address. None if their count is not one of updates."""
    rows = rows.sort_values("time_s")
    gone, last_end = rows[rows["count"] < 0], None
    if len(gone):
        last_end = _End(gone.time_s.iloc[0], int(gone.passes.iloc[0]))
    elif backward.begun[-1] > rows.passes.iloc[-1]:
        last_end = _End(backward.times_s[np.argmax(backward.begun)], int(backward.begun[-1]))
    rows = rows[rows["count"] >= 0]
    times_s, counts, passes = (rows[name].to_numpy() for name in ("time_s", "count", "passes"))
    changes = np.diff(counts)
    # A checkpoint or a new optimizer makes it fall, or rise by more than there were gradients for.
    jumps = np.flatnonzero((changes < -1) | (changes > np.diff(passes) + 1)) + 1
    if rows.empty or 2 * len(jumps) > np.count_nonzero(changes):
        return
    for start, stop in pairwise([0, *jumps, len(rows)]):
        own = np.maximum.accumulate(counts[start:stop])
        if 0 < np.ptp(own) <= np.ptp(passes[start:stop]) + 1:
            end = _End(times_s[stop], int(passes[stop])) if stop < len(rows) else last_end
            is_own = bool(rows.own.iloc[start])
            yield _Optimizer(times_s[start:stop], own, passes[start:stop], is_own, end)


def _teams(optimizers: list[_Optimizer]) -> list[list[_Optimizer]]:
    """Those that were at work together, in order of time."""
    teams: list[list[_Optimizer]] = []
    for optimizer in sorted(optimizers, key=lambda one: one.active_s):
        if teams and optimizer.active_s[0] < max(one.active_s[1] for one in teams[-1]):
            teams[-1].append(optimizer)
        else:
            teams.append([optimizer])
    return teams


def _made(
    optimizer: _Optimizer, backward: Turns, since_s: float, since_passes: int
) -> tuple[Times, Counts]:
    """Before it was found and after it was freed, the backward passes time its updates."""
    before = _before(optimizer, since_passes)
    own = before + optimizer.counts - optimizer.counts[0]
    early = (backward.times_s > since_s) & (backward.times_s < optimizer.times_s[0])
    ended = (backward.begun[early] - since_passes - 1) // optimizer.passes_each
    end_s = optimizer.end.time_s if optimizer.end else optimizer.times_s[-1]
    made = np.r_[ended.clip(0, before), own, own[-1] + _after(optimizer, since_passes)]
    return np.r_[backward.times_s[early], optimizer.times_s, end_s], made.astype(int)


def _passes_when_begun(optimizer: _Optimizer, since_passes: int) -> float:
    """An epoch's last step may be short, so the higher of two rates is taken for the first."""
    seen = optimizer.passes[np.argmax(optimizer.counts)] - optimizer.passes[0]
    each = max(optimizer.passes_each, seen / np.ptp(optimizer.counts))
    steps_begun = _before(optimizer, since_passes) + 1
    return float(max(optimizer.passes[0] - steps_begun * each, since_passes))


def _before(optimizer: _Optimizer, since_passes: int) -> int:
    """The updates that it made after so many passes, and before it was first looked at."""
    first, passes = int(optimizer.counts[0]), optimizer.passes - since_passes
    # No look finds more updates than its passes allow, and one just after an update finds as many.
    allowed = passes / optimizer.passes_each - (optimizer.counts - optimizer.counts[0])
    near = slice(None) if float(optimizer.passes_each).is_integer() else slice(_NEAR_LOOKS)
    estimate = max(int(allowed[near].min() + 1e-6), 0)
    is_fresh = first <= min(passes[0], (1 + _RATE_ERROR) * estimate + 1)
    return first if optimizer.own and is_fresh else min(first, estimate)


def _after(optimizer: _Optimizer, since_passes: int) -> int:
    """The updates between the last look at it and its being freed."""
    if not optimizer.end:
        return 0
    each, counts = optimizer.passes_each, optimizer.counts
    # The passes at its last known update. Looks that are few may all have come some passes later.
    at_most = (optimizer.passes - each * (counts - counts[-1]))[-_NEAR_LOOKS:].min()
    if_regular = since_passes + each * (_before(optimizer, since_passes) + np.ptp(counts))
    passes = if_regular if 0 <= at_most - if_regular <= each else at_most
    return max(int((optimizer.end.passes - passes) / each + 1e-6), 0)

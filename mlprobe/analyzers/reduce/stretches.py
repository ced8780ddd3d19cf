"""From the looks at a counter to stretches of steps, each just long enough to be timed well."""

import numpy as np
import pandas as pd

from mlprobe.analyzers.reduce.loops import Turns, time_inside, usual_step_s

# A stretch is about this many times as long as its ends are uncertain.
_PRECISION = 8
# A step that was seen to last this many times the usual stands alone.
_SLOW = 1.5


def stretches(turns: Turns) -> pd.DataFrame:
    """Rows of `start_s`, `end_s`, `first` (from 0), `count`, `busy_s` and `error_s`.

    `busy_s` leaves out the time between two runs of the loop, such as an epoch's evaluation.
    """
    times_s, begun = turns.times_s, turns.begun
    clock_s = time_inside(times_s, turns.inside)
    usual_s = usual_step_s(clock_s, begun)
    after = np.flatnonzero(np.diff(begun) > 0) + 1
    steps, gaps_s = begun[after] - begun[after - 1], times_s[after] - times_s[after - 1]
    slow = clock_s[after[1:] - 1] - clock_s[after[:-1]] > _SLOW * usual_s
    # What comes before and after the loop takes up time as a slow step does.
    slow_before = np.r_[~turns.inside[after[:1] - 1], slow]
    slow_after = np.r_[slow, ~turns.inside[after[-1:]]]

    # Steps are taken to fill the time between two looks, unless a slow one has had part of it.
    margins_s = gaps_s / steps / 2
    packed_s = np.maximum(gaps_s - (steps - 0.5) * usual_s, margins_s)
    first_s = times_s[after - 1] + np.where(slow_before & ~slow_after, packed_s, margins_s)
    last_s = times_s[after] - np.where(slow_after & ~slow_before, packed_s, margins_s)
    last_s = np.where(steps == 1, np.where(slow_before, first_s, last_s), last_s)
    kept = np.c_[steps > 1, np.ones(len(after), bool)].ravel()
    edges_s = np.maximum.accumulate(np.c_[first_s, last_s].ravel()[kept])
    numbers = np.c_[begun[after - 1] + 1, begun[after]].ravel()[kept]
    errors_s = np.repeat(margins_s, 2)[kept]
    alone = np.c_[slow_before, slow_after | (slow_before & (steps == 1))].ravel()[kept]

    if len(numbers) > 1 and usual_s:
        size = max(round(_PRECISION * 2 * float(np.median(margins_s)) / usual_s), 1)
        chosen = alone | (np.diff((numbers - numbers[0]) // size, prepend=-1) > 0)
        chosen[-1] = True
        edges_s, numbers, errors_s = edges_s[chosen], numbers[chosen], errors_s[chosen]
    # At a loop's start and end the clock runs at half speed, yet all of the step is inside.
    busy_s = np.diff(np.interp(edges_s, times_s, time_inside(times_s, _padded(turns.inside))))
    return pd.DataFrame(
        {
            "start_s": edges_s[:-1],
            "end_s": edges_s[1:],
            "first": numbers[:-1] - numbers[:1],
            "count": np.diff(numbers),
            "busy_s": busy_s,
            "error_s": errors_s[1:] + errors_s[:-1],
        }
    )


def _padded(inside: np.ndarray) -> np.ndarray:
    """As if it were open from the look before its first start to the one after its last end."""
    first, last = np.flatnonzero(inside)[[0, -1]]
    padded = inside.copy()
    padded[:first] = padded[last:] = True
    return padded

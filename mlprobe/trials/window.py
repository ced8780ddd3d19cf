"""Chooses the steps that every run is timed over, so that all do the same work."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_WARM_UP_STEPS, _WARM_UP_SHARE = 3, 0.2
_FEWEST_TIMED = 3
# Such a step ends an epoch, evaluates, saves, or follows a rollout.
_SLOW = 3


class Window(NamedTuple):
    """From the end of step `first` to the end of step `last`, counted from 1."""

    unit: str
    first: int
    last: int


def choose_window(unit: str, ends: Sequence[float], length_s: float) -> Window:
    """`ends` holds the times at which at least two steps ended."""
    times, count = np.array(ends), len(ends)
    warm = max(min(_WARM_UP_STEPS, count // 3), 1)
    first = int(np.searchsorted(times, times[warm - 1] + _WARM_UP_SHARE * length_s))
    first = max(min(first, count // 4), warm)
    last = int(np.searchsorted(times, times[first - 1] + length_s))
    last = min(max(last, first + _FEWEST_TIMED), count)

    # Where slow steps recur, time whole cycles: each with one slow step, at its end.
    lengths = np.diff(times)
    slow = np.flatnonzero(lengths > _SLOW * np.median(lengths)) + 2
    slow = slow[slow >= first]
    if len(slow) > 1 and slow[0] <= last and lengths[slow - 2].sum() > 0.1 * lengths.sum():
        wanted = slow[0] + last - first
        nearest = int(slow[1:][np.abs(slow[1:] - wanted).argmin()])
        if 2 * (nearest - slow[0]) >= last - first:
            return Window(unit, int(slow[0]), nearest)
    return Window(unit, first, last)

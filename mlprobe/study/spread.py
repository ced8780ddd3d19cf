"""Figures from repeated runs, each with the interval that holds the truth 95% of the time."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from mlprobe.compare.noise import NORMAL_QUANTILE, t_quantile

# With too few runs to measure it, one deviation is taken to be this much. Both are a little above
# what the published study's repeats show, so that a single run settles only a clear case.
ASSUMED_RATIO_SPREAD, ASSUMED_SHARE_SPREAD = 0.2, 0.08
_FEWEST_DEGREES_OF_FREEDOM = 2


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    measured: bool  # whether the interval comes from the runs' own spread


def ratio(above: Sequence[Sequence[float]], below: Sequence[Sequence[float]]) -> Estimate:
    """The product of some groups' geometric means, over that of others."""
    logs = [[math.log(value) for value in group] for group in (*above, *below)]
    centre = sum(map(fmean, logs[: len(above)])) - sum(map(fmean, logs[len(above) :]))
    margin, measured = _margin(logs, ASSUMED_RATIO_SPREAD)
    value, low, high = map(math.exp, (centre, centre - margin, centre + margin))
    return Estimate(value, low, high, measured)


def share(values: Sequence[float]) -> Estimate:
    centre = fmean(values)
    margin, measured = _margin([values], ASSUMED_SHARE_SPREAD)
    return Estimate(centre, max(centre - margin, 0), min(centre + margin, 1), measured)


def _margin(groups: Sequence[Sequence[float]], assumed: float) -> tuple[float, bool]:
    """For a sum or difference of the groups' means: Student's t, with the variance pooled."""
    freedom = sum(len(group) - 1 for group in groups)
    squares = sum((value - fmean(group)) ** 2 for group in groups for value in group)
    deviation = math.sqrt(squares / max(freedom, 1))
    weight = math.sqrt(sum(1 / len(group) for group in groups))
    if freedom < _FEWEST_DEGREES_OF_FREEDOM:
        return NORMAL_QUANTILE * max(deviation, assumed) * weight, False
    return t_quantile(freedom) * deviation * weight, True

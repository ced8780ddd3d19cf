"""Whether two sets of timings differ by more than they differ among themselves."""

import math
from statistics import NormalDist, fmean
from typing import NamedTuple

from scipy.special import stdtrit

# With too few runs to measure it, a run's time is taken to vary by this share (one deviation).
ASSUMED_SPREAD = 0.03
NORMAL_QUANTILE = NormalDist().inv_cdf(0.975)


class Difference(NamedTuple):
    """The mean after less the mean before, give or take a margin that holds 95% of the time."""

    estimate: float
    margin: float
    measured: bool  # whether the margin comes from the runs' own spread

    @property
    def significant(self) -> bool:
        return abs(self.estimate) > self.margin


def t_quantile(freedom: int) -> float:
    """Student's t at 97.5%."""
    return float(stdtrit(freedom, 0.975))


def difference(before: list[float], after: list[float], resolution: float = 0.0) -> Difference:
    """A two-sample t interval. Runs that agree to within the `resolution` only seem to agree."""
    means = fmean(before), fmean(after)
    freedom = len(before) + len(after) - 2
    sides = zip((before, after), means, strict=True)
    squares = sum((value - mean) ** 2 for side, mean in sides for value in side)
    spread = math.sqrt(squares / freedom) if freedom else 0.0
    weight = math.sqrt(1 / len(before) + 1 / len(after))
    if measured := freedom >= 2:
        margin = max(t_quantile(freedom) * spread, NORMAL_QUANTILE * resolution)
    else:
        margin = NORMAL_QUANTILE * max(spread, resolution, ASSUMED_SPREAD * min(means))
    return Difference(means[1] - means[0], margin * weight, measured)

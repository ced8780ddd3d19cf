"""Speed-ups and their intervals.

The steps of one run share its luck: its memory layout, its neighbours, the processor's heat. So
each run counts as one measurement. It is compared only with the runs of its own block, which ran
just before and after it, so that a machine's drift cancels.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import stdtrit

_Arm = TypeVar("_Arm", bound=Hashable)


class Speedup(NamedTuple):
    log: float
    noise: float  # the standard deviation of one run's logarithm
    leverage: float  # the standard error of `log`, in units of that
    freedom: int  # with none, there is no interval

    @property
    def value(self) -> float:
        return math.exp(self.log)

    def interval(self, risk: float = 0.05) -> tuple[float, float] | None:
        if not self.freedom:
            return None
        # One degree of freedom and a small risk would overflow.
        reach = min(float(stdtrit(self.freedom, 1 - risk / 2)) * self.noise * self.leverage, 50)
        return math.exp(self.log - reach), math.exp(self.log + reach)


def no_surer_than(speedup: Speedup, baselines: Sequence[float]) -> Speedup:
    """Widens it to the scatter from each of the baseline's runs to the next.

    Arms that were kept for their good runs scatter less than the machine does.
    """
    if len(baselines) < 3:
        return speedup
    noise = math.sqrt(np.mean(np.diff(np.log(baselines)) ** 2) / 2)
    # Neighbouring differences share a run, so they are worth about two thirds of as many others.
    freedom = max(speedup.freedom, 2 * (len(baselines) - 1) // 3)
    return speedup._replace(noise=max(speedup.noise, noise), freedom=freedom)


def speedups(blocks: Sequence[dict[_Arm, float]], baseline: _Arm) -> dict[_Arm, Speedup]:
    """From each block's times, by least squares on their logarithms.

    For two arms, this is the paired t-test. With more, they share one estimate of the noise.
    """
    blocks = [block for block in blocks if baseline in block and len(block) > 1]
    arms = list(dict.fromkeys(arm for block in blocks for arm in block if arm != baseline))
    if not arms:
        return {}
    runs = [(number, arm) for number, block in enumerate(blocks) for arm in block]
    design = np.zeros((len(runs), len(arms) + len(blocks)))
    for row, (number, arm) in enumerate(runs):
        design[row, len(arms) + number] = 1
        if arm != baseline:
            design[row, arms.index(arm)] = -1
    logs = np.log([blocks[number][arm] for number, arm in runs])
    inverse = np.linalg.inv(design.T @ design)
    effects = inverse @ design.T @ logs
    freedom = len(runs) - len(effects)
    noise = math.sqrt(np.sum((logs - design @ effects) ** 2) / max(freedom, 1))
    return {
        arm: Speedup(float(effects[column]), noise, math.sqrt(inverse[column, column]), freedom)
        for column, arm in enumerate(arms)
    }

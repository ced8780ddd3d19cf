"""Whether a variant learns what the baseline does.

A short run's losses can hide a lasting harm. So it also compares what the model is fed, and whether
its weights still move.
"""

import math
from collections.abc import Sequence
from enum import StrEnum, auto
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mlprobe.analyzers.grid import Series
from mlprobe.trials.variant import Learning
from mlprobe.units import percent

# float32 sums in another order differ by about this much.
_SAME = 1e-5
# bfloat16 keeps about three digits, and its errors add up over the steps.
_ROUNDING = 0.02
# One pair of baselines is a poor measure of how far two can differ, so allow several times that.
_TIMES_THE_GAP, _STANDARD_ERRORS = 3, 4
_PARTS = 4
# Another random order changes how far the weights move by far less than this factor.
_FARTHER = 2
_STILL_MOVING = 0.75


class Result(StrEnum):
    SAME = auto()
    CLOSE = auto()
    DIFFERENT = auto()
    UNCHECKED = auto()


class Check(NamedTuple):
    result: Result
    reason: str = ""


def check(runs: Sequence[Learning], baselines: Sequence[Learning], reseeded: Learning) -> Check:
    """The `baselines` had the variant's seed. `reseeded` started as they did, and then drew other
    random numbers: it shows what a change of random order or of rounding may do."""
    if not runs or not baselines:
        return Check(Result.UNCHECKED)
    for compare in (_work, _weights, _augmentation, _samples):
        if reason := compare(runs[0], baselines):
            return Check(Result.DIFFERENT, reason)
    return _losses(runs, baselines, reseeded)


def work_ratio(run: Learning, baseline: Learning) -> float:
    """How many times the baseline's samples a step takes.

    Less padding changes only the count of numbers, and another layout only the first dimension.
    """
    if not (run.samples_per_step and baseline.samples_per_step):
        return 1.0
    samples = run.samples_per_step / baseline.samples_per_step
    numbers = (run.numbers_per_step or 1) / (baseline.numbers_per_step or 1)
    # Batches of uneven size differ by a few percent with their order.
    return 1.0 if 0.95 < samples < 1.05 or 0.95 < numbers < 1.05 else samples


def _work(run: Learning, baselines: Sequence[Learning]) -> str:
    if any(work_ratio(run, baseline) == 1 for baseline in baselines):
        return ""
    return (
        f"A step takes {run.samples_per_step:.0f} samples in place of"
        f" {baselines[0].samples_per_step:.0f}, so its speed-up is for each sample."
    )


def _weights(run: Learning, baselines: Sequence[Learning]) -> str:
    shares = [one.moved_share for one in baselines if one.moved_share]
    distances = [one.moved_by for one in baselines if one.moved_by]
    if run.moved_share is None or run.moved_by is None or not shares:
        return ""
    if run.moved_share < _STILL_MOVING * min(shares):
        return (
            f"Weights stop changing: {percent(run.moved_share)} of them still move, against"
            f" {percent(min(shares))} in the baseline."
        )
    if run.moved_by < min(distances) / _FARTHER or run.moved_by > max(distances) * _FARTHER:
        return f"Its weights move {run.moved_by / distances[0]:.2g} times as far as the baseline's."
    return ""


def _augmentation(run: Learning, baselines: Sequence[Learning]) -> str:
    if run.augments is False and all(baseline.augments for baseline in baselines):
        return "Augmentation is frozen: its data set gives the same sample each time it is asked."
    return ""


def _samples(run: Learning, baselines: Sequence[Learning]) -> str:
    seen = [one for one in (run, *baselines) if one.samples]
    if not run.samples or len(seen) < 2 or len({len(one.samples) for one in seen}) > 1:
        return ""
    each = min(len(rank) for one in seen for rank in one.samples)
    distinct, *usual = (
        len({f"{sample:.11g}" for rank in one.samples for sample in rank[:each]}) for one in seen
    )
    count, fewest = each * len(run.samples), min(usual)
    # Draws with replacement repeat by chance, with about this scatter.
    chance = _STANDARD_ERRORS * math.sqrt(min(fewest, count - fewest) + 1)
    if distinct >= fewest - max(chance, 0.05 * fewest):
        return ""
    return (
        f"Samples repeat, or their augmentation does: of {count:,} that the model was fed,"
        f" {distinct:,} differ, against {fewest:,} in the baseline."
    )


def _losses(runs: Sequence[Learning], baselines: Sequence[Learning], reseeded: Learning) -> Check:
    length = min(len(one.losses) for one in (*runs, *baselines))
    if not length:
        return Check(Result.UNCHECKED, "No loss was seen, so check what it learns yourself.")
    ours, theirs = (np.array([one.losses[:length] for one in side]) for side in (runs, baselines))
    # Some jobs skip a step that overflows.
    finite = np.isfinite(theirs).all(axis=0)
    if not finite.any():
        return Check(Result.UNCHECKED, "The baseline's loss is not a number.")
    if not np.isfinite(ours[:, finite]).all():
        return Check(Result.DIFFERENT, "Its loss is no longer a number.")
    ours, theirs = ours[:, finite], theirs[:, finite]
    curve, usual = ours.mean(axis=0), theirs.mean(axis=0)
    if np.abs(curve - usual).max() <= _SAME * np.abs(usual).mean():
        return Check(Result.SAME)

    parts = np.array_split(np.arange(len(usual)), min(_PARTS, len(usual)))
    levels = np.array([np.abs(usual[part]).mean() for part in parts]).clip(1e-30)

    def gaps(one: Series, other: Series) -> Series:
        return np.array([abs((one - other)[part].mean()) for part in parts]) / levels

    def widest(curves: list[Series]) -> float:
        return max((gaps(*pair).max() for pair in combinations(curves, 2)), default=0.0)

    found, others = gaps(curve, usual), list(theirs)
    if len(others) > 1 and found.max() <= widest(others):
        return Check(Result.SAME)
    if len(reseeded.losses) >= length:
        others.append(np.array(reseeded.losses[:length])[finite])
    errors = np.array([_standard_error((curve - usual)[part]) for part in parts]) / levels
    allowed = np.fmax(_STANDARD_ERRORS * errors, max(_ROUNDING, _TIMES_THE_GAP * widest(others)))
    if (found <= allowed).all():
        return Check(Result.CLOSE)
    worst = parts[int(np.argmax(found / allowed))]
    return Check(
        Result.DIFFERENT,
        f"Its loss is {curve[worst].mean():.4g} where the baseline's is {usual[worst].mean():.4g}."
        f" Two baselines differ by {widest(others):.1%} at most.",
    )


def _standard_error(values: Series) -> float:
    """Of their mean. Differences between neighbours leave a trend out of it."""
    if len(values) < 4:
        return 0.0
    return math.sqrt(np.mean(np.diff(values) ** 2) / 2 / len(values))

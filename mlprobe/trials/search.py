"""Which runs to make, and in what order.

Screening tries every variant a few times, and picks the winners. What it picks looks better than it
is, since luck helped to pick it. So the winners are run together afresh, in pairs with the
baseline, and only those pairs decide whether anything was gained.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from mlprobe.trials.checks import Check, Result, check, work_ratio
from mlprobe.trials.statistics import Speedup, no_surer_than, speedups
from mlprobe.trials.variant import BASELINE, Learning, Run, Variant

MOST_ROUNDS = 30
# A gain counts only if its interval lies above this. Less can come from the length of a variable.
LEAST_GAIN = 1.01
# What a variant must show after each round of screening, in order to stay. One run on a shared
# machine is often off by a tenth.
_TO_STAY = (0.8, 0.97, 1.02)
# Less than this is not worth a compiler's wait at every start.
_FOR_A_SLOW_START = 1.05
_KEPT_FOR_PAIRS = (0.45, 0.6)  # of the time, at least and at most
_IN_A_BLOCK = 3  # beside the baseline
# A look at the pairs so far ends them early only at this risk, which adds little to the 5%.
_EARLY_RISK = 0.002
_FEWEST_PAIRS = 5
_PRECISE = 1.08  # an interval's high end over its low end
# The winners together should do about as well as the best alone.
_AT_ODDS = 0.8

Block = dict[Variant, Run]


class OutOfTime(Exception):
    """A run was cut short by the time that it was given, which says nothing of its variant."""


class Bench(Protocol):
    reseeded: Learning
    usual_wall_s: float
    total_steps: int | None  # of the whole job, if it was seen to end

    def left_s(self) -> float: ...

    def measure(self, variant: Variant, within_s: float) -> Run: ...


class Search:
    """It can be read at any moment, so an interruption loses only the run under way."""

    def __init__(self, bench: Bench, variants: Sequence[Variant], rounds: int) -> None:
        self._bench, self.variants, self._rounds = bench, list(variants), rounds
        self.runs: defaultdict[Variant, list[Run]] = defaultdict(list)
        self._screening: list[Block] = []
        self.pairs: dict[Variant, list[Block]] = {}
        self._finalist: Variant | None = None

    def run(self) -> None:
        winners = self._screen() if len(self.variants) > 1 else self.variants
        if len(winners) > 1:
            together = Variant(tuple(change for one in winners for change in one.changes))
            self.variants.append(together)
            if self._confirm(together, _AT_ODDS * self._screened()[winners[0]].value):
                return
        if winners:
            self._confirm(winners[0])

    def failed_run(self, variant: Variant) -> Run | None:
        return next((run for run in self.runs[variant] if run.failure), None)

    def check(self, variant: Variant) -> Check:
        ours, theirs = (
            [run.learning for run in self.runs[side] if not run.failure]
            for side in (variant, BASELINE)
        )
        return check(ours, theirs, self._bench.reseeded)

    def speedup(self, variant: Variant) -> tuple[Speedup, float] | None:
        """With the risk to give its interval. Those of screening hold all together."""
        fresh, screened = self._confirmed(variant), self._screened()
        if fresh and (fresh.freedom or variant not in screened):
            return fresh, 0.05
        if variant not in screened:
            return None
        baselines = [run.step_s for run in self.runs[BASELINE] if run.step_s]
        return no_surer_than(screened[variant], baselines), 0.05 / len(screened)

    def best(self) -> Variant | None:
        if not self._finalist or not self._is_sound(self._finalist):
            return None
        speedup = self._confirmed(self._finalist)
        interval = speedup.interval() if speedup else None
        return self._finalist if interval and interval[0] > LEAST_GAIN else None

    def extra_warm_up_s(self, variant: Variant) -> float | None:
        """Of its first run, which had no compiler's cache, beyond any baseline's."""
        ours, theirs = (
            [run.warm_up_s for run in self.runs[side] if run.warm_up_s is not None]
            for side in (variant, BASELINE)
        )
        alone = [Variant((change,)) for change in variant.changes]
        parts = [self.extra_warm_up_s(part) for part in alone if part != variant]
        if not ours or not theirs:
            return None
        return max(ours[0] - max(theirs), *(part or 0.0 for part in parts), 0.0)

    def repaid_after(self, variant: Variant) -> int | None:
        """The steps after which a slow start has paid for itself."""
        extra_s, found = self.extra_warm_up_s(variant), self.speedup(variant)
        if not variant.starts_slowly or not extra_s or not found or found[0].value <= 1:
            return None
        step_s = next(run.step_s for run in self.runs[BASELINE] if run.step_s)
        return math.ceil(extra_s / (step_s - step_s / found[0].value))

    def _is_sound(self, variant: Variant) -> bool:
        return not self.failed_run(variant) and self.check(variant).result is not Result.DIFFERENT

    def _screened(self) -> dict[Variant, Speedup]:
        return speedups([_times(block) for block in self._screening], BASELINE)

    def _confirmed(self, variant: Variant) -> Speedup | None:
        return speedups([_times(pair) for pair in self.pairs.get(variant, [])], BASELINE).get(
            variant
        )

    def _cost_s(self, variant: Variant) -> float:
        runs = self.runs[variant] or self.runs[BASELINE]
        return runs[-1].wall_s if runs else self._bench.usual_wall_s

    def _fewest_pairs_s(self) -> float:
        return 2 * _FEWEST_PAIRS * self._cost_s(BASELINE)

    def _measure(self, variant: Variant, block: Block, kept_s: float = 0) -> None:
        block[variant] = self._bench.measure(variant, self._bench.left_s() - kept_s)
        self.runs[variant].append(block[variant])

    def _screen(self) -> list[Variant]:
        """The winners, best first."""
        least_s, most_s = (share * self._bench.left_s() for share in _KEPT_FOR_PAIRS)
        kept_s = min(max(self._fewest_pairs_s(), least_s), most_s)
        staying = self.variants
        for number, least in enumerate(_TO_STAY[: self._rounds]):
            for start in range(0, len(staying), _IN_A_BLOCK):
                self._screen_block(staying[start : start + _IN_A_BLOCK], number, kept_s)
            staying = self._above(least)
        winners: dict[str, Variant] = {}
        worth_a_slow_start = self._above(_FOR_A_SLOW_START)
        for variant in self._above(_TO_STAY[-1]):
            if variant.starts_slowly and variant not in worth_a_slow_start:
                continue
            if (self.repaid_after(variant) or 0) <= (self._bench.total_steps or math.inf):
                winners.setdefault(variant.name, variant)  # one value of each remedy
        return list(winners.values())

    def _screen_block(self, variants: list[Variant], number: int, kept_s: float) -> None:
        block: Block = {}
        self._screening.append(block)
        order = [*variants[:1], BASELINE, *variants[1:]]
        # The first block runs whatever it costs, or there would be nothing to choose from.
        if len(self._screening) > 1 and self._bench.left_s() - kept_s < 2 * self._cost_s(BASELINE):
            return
        for variant in reversed(order) if number % 2 else order:
            is_needed = variant is BASELINE or not any(self.runs.values())
            if is_needed or self._cost_s(variant) < self._bench.left_s() - kept_s:
                try:
                    self._measure(variant, block, 0 if is_needed else kept_s)
                except OutOfTime:
                    continue

    def _above(self, least: float) -> list[Variant]:
        values = {variant: speedup.value for variant, speedup in self._screened().items()}
        staying = [one for one in values if values[one] >= least and self._is_sound(one)]
        return sorted(staying, key=lambda variant: -values[variant])

    def _confirm(self, variant: Variant, least: float = 0) -> bool:
        """False if it was given up: it failed, learnt something else, or fell short of `least`."""
        self._finalist = variant
        pairs = self.pairs[variant] = []
        while len(pairs) < self._rounds:
            if pairs and self._cost_s(variant) + self._cost_s(BASELINE) > self._bench.left_s():
                break
            pair: Block = {}
            pairs.append(pair)
            for side in (variant, BASELINE) if len(pairs) % 2 == 0 else (BASELINE, variant):
                self._measure(side, pair)
            if self.failed_run(variant):
                return False
            speedup = self._confirmed(variant)
            # One baseline does not show how far two differ.
            if len(self.runs[BASELINE]) > 1 and not self._is_sound(variant):
                return False
            can_start_again = self._bench.left_s() > self._fewest_pairs_s()
            if speedup and len(pairs) == 2 and speedup.value < least and can_start_again:
                return False
            if speedup and len(pairs) >= _FEWEST_PAIRS and _is_settled(speedup):
                break
        return True


def _is_settled(speedup: Speedup) -> bool:
    usual, strict = speedup.interval(), speedup.interval(_EARLY_RISK)
    assert usual and strict
    is_precise = usual[1] / usual[0] < _PRECISE
    return usual[1] < 1 + 3 * (LEAST_GAIN - 1) or (is_precise and strict[0] > LEAST_GAIN)


def _times(block: Block) -> dict[Variant, float]:
    """For the work of one of the baseline's steps."""
    if BASELINE not in block:
        return {}
    usual = block[BASELINE].learning
    return {
        variant: run.step_s / work_ratio(run.learning, usual)
        for variant, run in block.items()
        if run.step_s
    }

"""The search on a simulated machine, whose speed drifts, wanders and stumbles."""

import math

import numpy as np
import pytest
from scipy import stats

from mlprobe.analyzers.platforms.trial import Candidate
from mlprobe.analyzers.vocabulary import Effect
from mlprobe.trials.outcome import trial_of
from mlprobe.trials.search import MOST_ROUNDS, OutOfTime, Search
from mlprobe.trials.statistics import speedups
from mlprobe.trials.variant import Failure, Learning, Run, Variant
from mlprobe.trials.window import choose_window

RUN_S, TIME_S = 10, 600


class Machine:
    """Each run is off by 4%, and one in twenty by 15% more. The machine wanders by 2% from one run
    to the next, and changes by up to 30% over the ten minutes."""

    reseeded, usual_wall_s, total_steps = Learning(), RUN_S, None

    def __init__(self, seed, gains, faults):
        self.random, self.gains, self.faults = np.random.default_rng(seed), gains, faults
        self.now_s, self.level = 0, 0.0
        self.drift = self.random.uniform(-0.3, 0.3) * RUN_S / TIME_S

    def left_s(self):
        return TIME_S - self.now_s

    def measure(self, variant, within_s):
        if within_s < RUN_S:
            raise OutOfTime
        self.now_s += RUN_S
        self.level += self.drift + self.random.normal(0, 0.02)
        luck = self.random.normal(0, 0.04) + self.random.choice([0, 0.15], p=[0.95, 0.05])
        fault = self.faults.get(variant.name)
        if isinstance(fault, Failure):
            return Run(RUN_S, failure=fault)
        gain = math.prod(self.gains[change.remedy] for change in variant.changes)
        return Run(RUN_S, math.exp(self.level + luck) / gain, 1.0, fault or Learning([1.0]))


def searched(seed, gains, faults=None):
    variants = [Variant((Candidate(name, Effect.NONE, ()),)) for name in gains]
    search = Search(Machine(seed, gains, faults or {}), variants, MOST_ROUNDS)
    search.run()
    return search


def best_of(search):
    return trial_of(search, search.best()) if search.best() else None


@pytest.mark.parametrize("remedies", [1, 12])
def test_remedies_that_do_nothing_are_called_faster_at_most_once_in_twenty(remedies):
    gains = {f"nothing{number}": 1.0 for number in range(remedies)}
    searches = [searched(seed, gains) for seed in range(100)]
    assert sum(bool(search.best()) for search in searches) <= 5
    claims = (
        any((trial_of(search, one).low or 0) > 1 for one in search.variants if search.runs[one])
        for search in searches
    )
    assert sum(claims) <= 8  # one in forty for screening, and as many for the last pairs


@pytest.mark.parametrize("others", [0, 3])
def test_a_gain_of_a_tenth_is_found_nine_times_in_ten_and_lies_in_its_interval(others):
    gains = {"real": 1.1} | {f"nothing{number}": 1.0 for number in range(others)}
    found = [best for seed in range(300) if (best := best_of(searched(seed, gains)))]
    assert sum("real" in best.remedies for best in found) >= 270
    assert sum(best.low < 1.1 < best.high for best in found) >= 0.9 * len(found)
    assert np.mean([best.speedup for best in found]) == pytest.approx(1.1, abs=0.01)


def test_winners_are_combined_and_a_loser_gets_one_run():
    search = searched(0, {"slower": 0.6, "good": 1.3, "better": 1.5})
    best = best_of(search)
    assert best.remedies == ["better", "good"]
    assert best.confirmed
    assert best.low < 1.95 < best.high
    assert len(search.runs[search.variants[0]]) == 1


@pytest.mark.parametrize("fault", [Failure.CRASHED, Failure.HUNG, Learning([2.0])])
def test_what_fails_or_learns_something_else_is_never_recommended(fault):
    gains = {"tempting": 3.0, "good": 1.3}
    assert best_of(searched(0, gains, {"tempting": fault})).remedies == ["good"]
    assert best_of(searched(0, gains, {"tempting + good": fault})).remedies == ["tempting"]
    assert best_of(searched(0, {"tempting": 3.0}, {"tempting": fault})) is None


def test_two_arms_get_the_paired_t_interval():
    before, after = np.random.default_rng(0).lognormal(0, 0.2, (2, 7))
    blocks = [{"before": one, "after": other} for one, other in zip(before, after, strict=True)]
    expected = stats.ttest_rel(np.log(before), np.log(after)).confidence_interval()
    assert speedups(blocks, "before")["after"].interval() == pytest.approx(np.exp(expected))


def test_the_timed_steps_leave_out_warm_up_and_hold_whole_cycles():
    lengths = [5.0] + [0.5 if step % 16 == 1 else 0.01 for step in range(2, 200)]
    window = choose_window("step", np.cumsum(lengths), 2.0)
    assert window.first > 1
    assert (window.last - window.first) % 16 == 0
    for count in range(2, 30):
        window = choose_window("step", np.arange(count), 5.0)
        assert 1 <= window.first < window.last <= count

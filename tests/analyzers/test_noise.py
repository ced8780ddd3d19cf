"""The test that tells a change from noise."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.compare.noise import difference, t_quantile

timings = st.lists(st.floats(1, 1000), min_size=1, max_size=8)


@pytest.mark.parametrize(("freedom", "t"), [(7, 2.365), (10, 2.228), (30, 2.042), (120, 1.980)])
def test_quantiles_match_the_printed_table(freedom, t):
    assert t_quantile(freedom) == pytest.approx(t, abs=0.01)


def test_a_worked_example():
    # Both sides deviate by 1, so the margin is t(4) * sqrt(2 / 3).
    assert difference([9, 10, 11], [13, 14, 15]) == (4, pytest.approx(2.267, abs=0.001), True)


@pytest.mark.parametrize(("before", "after"), [(1, 1), (2, 1), (2, 2), (1, 5), (3, 3), (10, 10)])
def test_noise_is_called_a_change_about_one_time_in_twenty_at_most(before, after):
    draw = random.Random(0).gauss
    alarms = sum(
        difference(*([draw(100, 3) for _ in range(n)] for n in (before, after))).significant
        for _ in range(3000)
    )
    assert alarms / 3000 < 0.065


def test_identical_runs_are_no_more_exact_than_their_resolution():
    assert not difference([5.0] * 3, [5.1] * 3, resolution=0.1).significant
    assert difference([5.0] * 3, [5.5] * 3, resolution=0.1).significant


@settings(derandomize=True, deadline=None)
@given(timings, timings, st.floats(0.01, 100))
def test_the_unit_of_time_does_not_matter(before, after, scale):
    plain = difference(before, after)
    scaled = difference([t * scale for t in before], [t * scale for t in after])
    assert scaled[:2] == pytest.approx((plain.estimate * scale, plain.margin * scale), abs=1e-6)

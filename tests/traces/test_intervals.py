"""The arithmetic on intervals, against plain sets of whole numbers."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.analyzers.traces.intervals import covering

pairs = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=8)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def both(spans):
    intervals = covering([start for start, _ in spans], [end for _, end in spans])
    return intervals, {tick for start, end in spans for tick in range(start, end)}


def ticks_of(intervals):
    assert (np.diff(np.c_[intervals.starts, intervals.ends].ravel()) > 0).all()
    return both([*zip(map(int, intervals.starts), map(int, intervals.ends), strict=True)])[1]


@seeded
@given(pairs, pairs)
def test_intervals_combine_as_sets_do(first, second):
    (a, a_ticks), (b, b_ticks) = both(first), both(second)
    assert ticks_of(a | b) == a_ticks | b_ticks
    assert ticks_of(a & b) == a_ticks & b_ticks
    assert ticks_of(a - b) == a_ticks - b_ticks
    assert a.length == len(a_ticks)


@seeded
@given(pairs)
def test_the_time_before_a_moment_is_counted(spans):
    intervals, ticks = both(spans)
    moments = np.arange(-2.0, 43)
    assert [*intervals.before(moments)] == [sum(t < moment for t in ticks) for moment in moments]


@seeded
@given(pairs)
def test_each_equal_part_of_the_set_has_one_moment(spans):
    intervals, ticks = both(spans)
    assert [*np.floor(intervals.moments(len(ticks)))] == sorted(ticks)

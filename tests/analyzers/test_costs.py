"""Properties of the arithmetic on the table of costs."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs import build, tree
from mlprobe.analyzers.costs.call_paths import UNSAMPLED, divide
from mlprobe.analyzers.costs.table import Cost, Costs, Spent
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.vocabulary import Activity, Bottleneck, Resource

seeded = settings(max_examples=60, derandomize=True, deadline=None)
SECONDS = st.floats(0.001, 1000)
ACTIVITIES = st.sampled_from([Activity.COMPUTE, Activity.INPUT, Activity.PARAMETER_EXCHANGE])
TIMES = st.lists(st.tuples(ACTIVITIES, SECONDS), min_size=1, max_size=12)
WAYS = st.sampled_from([Via.SUPPLIER, Via.UNRECORDED, Via.TURN])
PATHS = st.lists(st.sampled_from("abc"), max_size=3).map(tuple)
TREES = st.dictionaries(PATHS, SECONDS, max_size=8).map(Counter)


def spent(activity, seconds, resource=Resource.CPU):
    return Spent(Stack(), activity, resource, None, Counter({"a process": seconds}))


def table(times):
    spents = [spent(*pair) for pair in times]
    seconds = np.array([seconds for _, seconds in times])
    return Costs([Cost(s, s, Via.OWN, Bottleneck.CPU) for s in spents], seconds, seconds.sum())


def is_input(cost):
    return cost.own.activity is Activity.INPUT


@seeded
@given(TIMES)
def test_a_cut_and_the_rest_make_the_whole(times):
    costs = table(times)
    cut = costs.where(is_input)
    input_s = sum(seconds for activity, seconds in times if activity is Activity.INPUT)
    assert cut.share == pytest.approx(input_s / costs.whole_s)
    assert not (costs - cut).where(is_input)
    assert (cut + (costs - cut)).seconds == pytest.approx(costs.seconds)
    by_activity = costs.by(lambda cost: cost.own.activity)
    assert by_activity.total() == pytest.approx(1)
    assert by_activity[Activity.INPUT] == pytest.approx(cut.share)
    assert cut.by_process().total() == pytest.approx(cut.share)


@seeded
@given(TIMES, st.floats(-0.5, 1.5))
def test_at_most_takes_that_much_and_the_wanted_rows_first(times, share):
    costs = table(times)
    wanted = float(np.clip(share, 0, 1))
    assert costs.at_most(share).seconds == pytest.approx(costs.seconds * wanted)
    taken = costs.at_most(share, first=is_input)
    assert taken.share == pytest.approx(wanted)
    assert (taken.seconds <= costs.seconds * (1 + 1e-9)).all()
    assert taken.where(is_input).share == pytest.approx(min(wanted, costs.where(is_input).share))


@seeded
@given(SECONDS, st.dictionaries(st.integers(1, 50), st.just(0.0) | SECONDS, max_size=8))
def test_dividing_keeps_the_seconds_and_the_proportions(seconds, weights):
    parts = divide(seconds, weights)
    assert sum(parts.values()) == pytest.approx(seconds)
    if total := sum(weights.values()):
        assert {n: part / seconds * total for n, part in parts.items()} == pytest.approx(weights)
    else:
        assert list(parts) == [UNSAMPLED]


@seeded
@given(TIMES, st.lists(st.tuples(WAYS, SECONDS)))
def test_pairing_spends_each_wait_once_and_input_waits_for_no_worker(times, endings):
    waits = [spent(activity, seconds, Resource.PEER) for activity, seconds in times]
    ends = [
        (build._End(spent(Activity.COMPUTE, seconds), via, Bottleneck.CPU, seconds), is_fine)
        for via, seconds in endings
        for is_fine in (True, False)
    ]
    whole_s = sum(seconds for _, seconds in times)
    paired = Counter()
    for some, where, seconds in build._matches(waits, ends, SimpleNamespace(stacks=[Stack()])):
        for cost, part_s in build._pair(some, where, seconds, whole_s):
            assert part_s >= 0
            assert cost.via is not (Via.TURN if is_input(cost) else Via.SUPPLIER)
            paired[cost.own] += part_s
    expected = [seconds for _, seconds in times]
    assert [paired[wait] for wait in waits] == pytest.approx(expected, abs=1e-8 * whole_s)


@seeded
@given(TREES, TREES)
def test_the_excess_each_way_makes_the_difference_of_two_trees(one, other):
    more, less = tree.excess(one, other), tree.excess(other, one)
    assert not more.keys() & less.keys()
    for path in one | other:
        assert more[path] - less[path] == pytest.approx(one[path] - other[path])
    assert not tree.excess(one, Counter({path: s / 2 for path, s in one.items()}), scale=2)


@seeded
@given(TREES.filter(bool))
def test_the_main_path_has_most_of_the_time_and_no_branch_of_it_does(times):
    def share_under(start):
        return sum(s for path, s in times.items() if path[: len(start)] == start) / times.total()

    main = tree.main_path(times)
    assert share_under(main) > 0.5 - 1e-9
    assert all(share_under((*main, frame)) < 0.5 + 1e-9 for frame in "abc")

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.analyzers.attribute.join import join, plausibility
from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.platforms.rules import FrameKind
from mlprobe.analyzers.reduce import wire
from mlprobe.analyzers.reduce.model import State
from mlprobe.analyzers.summary import shares
from mlprobe.analyzers.vocabulary import Resource

seeded = settings(derandomize=True, deadline=None, max_examples=60)
instant = st.floats(0, 5).map(lambda time: round(time, 4))


def by_kind(*kinds):
    return plausibility(kinds, np.zeros((len(kinds), len(State))))


@seeded
@given(st.lists(st.tuples(instant, instant).map(sorted), max_size=10))
def test_spreading_gives_each_bin_its_overlap(intervals):
    grid = Grid(0, 5)
    expected = [
        sum(max(min(end, low + 0.25) - max(start, low), 0) for start, end in intervals)
        for low in np.arange(20) * 0.25
    ]
    starts, ends = np.array(intervals).reshape(-1, 2).T
    assert grid.spread(starts, ends) == pytest.approx(expected, abs=1e-9)


@seeded
@given(st.dictionaries(st.sampled_from(Resource), st.floats(0, 1e6)))
def test_shares_have_every_key_and_sum_to_one(seconds):
    result = shares(Counter(seconds), Resource)
    assert tuple(result) == tuple(Resource)
    assert sum(result.values()) == pytest.approx(1, abs=1e-9)
    assert min(result.values()) >= 0


@seeded
@given(st.integers(0, 10**6))
def test_the_join_keeps_each_sensors_own_totals(seed):
    random = np.random.default_rng(seed)
    kinds = [FrameKind.WORK, FrameKind.MAY_EXCHANGE, FrameKind.EXCHANGE, FrameKind.UNSEEN]
    labels = random.dirichlet(np.ones(len(kinds)), 30)
    states = random.dirichlet(np.ones(len(State)), 30)
    joint = join(by_kind(*kinds), labels, states)
    assert joint.sum(axis=1) == pytest.approx(states)
    assert joint.sum(axis=(0, 2)) == pytest.approx(labels.sum(axis=0), rel=0.01)


def test_the_kernel_splits_only_the_stack_that_is_ambiguous():
    labels = np.tile([0.3, 0.7], (40, 1))
    states = np.zeros((40, len(State)))
    states[:, [State.RUNNING, State.WIRE]] = 0.5
    joint = join(by_kind(FrameKind.CODEC, FrameKind.MAY_EXCHANGE), labels, states).mean(axis=0)
    assert joint[:, State.WIRE] == pytest.approx([0, 0.5], abs=0.002)


def test_samples_taken_at_one_instant_say_which_stack_was_blocked():
    labels = np.tile([0.5, 0.5], (40, 1))
    states = np.zeros((40, len(State)))
    states[:, [State.RUNNING, State.WAITING]] = 0.5
    paired = np.zeros((2, len(State)))
    paired[0, State.WAITING] = paired[1, State.RUNNING] = 200
    # By their kinds alone, the second would be the one that waits.
    joint = join(
        plausibility([FrameKind.WORK, FrameKind.MAY_EXCHANGE], paired), labels, states
    ).mean(axis=0)
    assert joint[:, State.WAITING] == pytest.approx([0.5, 0], abs=0.005)


@pytest.mark.parametrize(
    ("flow", "on_the_way"),
    [
        ({"unsent_bytes": 10**6, "unacked_segments": 40}, True),
        ({"unsent_bytes": 10**6, "window_bytes": 0}, False),  # the receiver is not reading
        ({"unacked_segments": 1, "since_sent_ms": 20}, False),  # it awaits a delayed ACK
        ({"unacked_segments": 1, "since_sent_ms": 20, "min_rtt_us": 50_000}, True),  # a long way
        ({"unacked_segments": 1, "since_sent_ms": 200, "recovering": 1}, True),
        ({}, False),
    ],
)
def test_the_wire_is_judged_at_the_instant(flow, on_the_way):
    quiet = dict.fromkeys(["unsent_bytes", "unacked_segments", "since_sent_ms", "recovering"], 0)
    path = {"window_bytes": 10**6, "segment_bytes": 1448, "rtt_us": 200, "min_rtt_us": 50}
    sample = pd.DataFrame([quiet | path | {"since_ack_ms": 0, "window_limited_us": 0} | flow])
    assert wire.outbound(sample).item() is on_the_way

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.judge.critical_path import Path
from mlprobe.analyzers.judge.prediction import Change, new_length
from mlprobe.analyzers.judge.replay import Replay
from tests.corpus.case import CASES

NOTHING = Path(*[0.0] * 10, ticks=1000)


@pytest.mark.parametrize(
    ("path", "change", "expected"),
    [
        ({"cpu": 0.4, "transfer": 0.6, "wire": 0.6}, ("bandwidth", 2), 0.7),
        ({"cpu": 0.4, "transfer": 0.6, "wire": 0.6}, ("bandwidth", 0.5), 1.6),
        ({"cpu": 0.4, "transfer": 0.6, "wire": 0.6}, ("latency", 2), 1),
        ({"cpu": 0.4, "latency": 0.6, "wire": 0.6}, ("bandwidth", None), 1),
        ({"cpu": 0.4, "latency": 0.6, "wire": 0.6}, ("latency", 2), 0.7),
        # Traffic that runs beside all of the work is hidden once it is shorter than the work.
        ({"cpu": 0.5, "transfer": 0.5, "wire": 1}, ("bandwidth", 2), 0.5),
        ({"cpu": 0.5, "transfer": 0.5, "wire": 1}, ("bandwidth", 0.5), 2),
        # An upload that nobody waits for has room to grow.
        ({"cpu": 1, "wire": 0.3}, ("bandwidth", 0.5), 1),
        # The link is always busy, so faster CPUs only uncover it.
        ({"cpu": 0.5, "transfer": 0.5, "wire": 1}, ("cpu", 2), 1),
        # The loaders take over as soon as the link lets them.
        ({"cpu": 0.1, "transfer": 0.9, "wire": 0.9, "provider": 0.6}, ("bandwidth", None), 0.6),
        # The loader sleeps through the whole step, so a faster worker only waits longer for it.
        ({"cpu": 0.5, "input": 0.5, "supplier_blocked": 1}, ("cpu", 2), 1),
        # A loader that computes gets faster too.
        ({"cpu": 1, "input": 0.1, "supplier_cpu": 0.6}, ("cpu", 2), 0.5),
        # Nobody waits for an upload.
        ({"cpu": 1, "wire": 0.9}, ("cpu", 2), 0.5),
    ],
)
def test_simple_paths_have_exact_answers(path, change, expected):
    assert new_length(replace(NOTHING, **path), Change(*change)) == pytest.approx(
        expected, abs=0.005
    )


@settings(derandomize=True)
@given(st.integers(0, 10**6))
def test_a_faster_link_never_predicts_a_slower_job(seed):
    random = np.random.default_rng(seed)
    cpu, transfer, latency, _ = random.dirichlet(np.ones(4))
    wire = transfer + latency + random.random() * cpu
    path = replace(
        NOTHING, cpu=cpu, transfer=transfer, latency=latency, wire=wire, cores=random.random()
    )
    lengths = [new_length(path, Change("bandwidth", factor)) for factor in (0.5, 1, 2, 4, None)]
    assert lengths[1] == pytest.approx(1)
    assert all(np.diff(lengths) <= 1e-9)
    assert lengths[-1] >= 0.85 * path.cores - 1e-9


def test_replay_deals_tasks_to_slots_and_keeps_the_drivers_gaps():
    spans = [(0, 0, 6), (0, 0, 1), (0, 1, 2), (0, 2, 4), (1, 8, 10), (1, 8, 10)]
    tasks = pd.DataFrame(spans, columns=["stage", "start_s", "end_s"], dtype=float)
    grid = Grid(0, 10)
    replay, same = Replay(tasks.assign(application=0, attempt=0), 2, grid, 0), np.ones(grid.bins)
    assert replay.stretched(same / 2, same) == pytest.approx(0.6)
    assert replay.stretched(same, same / 2) == pytest.approx(0.9)
    assert replay.without_skew() == pytest.approx(0.9)


def test_no_figure_is_given_that_the_recording_cannot_support():
    summary = CASES["shell_hashes"].summary
    rows = {(row["change"], row["factor"]): row for row in summary["what_if"]}
    assert (rows["serialization", None]["wall_s"], len(rows)) == (None, 9)
    assert "stacks" in rows["serialization", None]["reason"]
    faster = rows["cpu", 2]
    assert faster["low_s"] < faster["wall_s"] < faster["high_s"] < summary["wall_s"]
    assert rows["bandwidth", 2]["wall_s"] == summary["wall_s"]


def test_faster_cpus_buy_nothing_behind_a_loader_that_sleeps():
    summary = CASES["slow_input"].summary
    [faster] = [row for row in summary["what_if"] if row["change"] == "cpu"]
    assert faster["saved_share"] < 0.02
    assert summary["verdict"]["bottleneck"] == "input"
    assert not any("close call" in doubt for doubt in summary["verdict"]["doubts"])

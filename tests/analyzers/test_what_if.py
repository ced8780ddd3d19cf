from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.analyzers.critical_path import Path
from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.prediction import Change, new_length
from mlprobe.analyzers.spark.replay import Replay
from tests.harness import in_lab, job, profile

NOTHING = Path(*[0.0] * 10, ticks=1000)


@pytest.mark.parametrize(
    ("path", "change", "expected"),
    [
        ({"cpu": 0.4, "transfer": 0.6, "wire": 0.6}, ("bandwidth", 2), 0.7),
        ({"cpu": 0.4, "transfer": 0.6, "wire": 0.6}, ("bandwidth", 0.5), 1.6),
        ({"cpu": 0.4, "transfer": 0.6, "wire": 0.6}, ("latency", 2), 1),
        ({"cpu": 0.4, "latency": 0.6, "wire": 0.6}, ("bandwidth", None), 1),
        ({"cpu": 0.4, "latency": 0.6, "wire": 0.6}, ("latency", 2), 0.7),
        # The link is always busy, so faster CPUs only uncover it.
        ({"cpu": 0.5, "transfer": 0.5, "wire": 1}, ("cpu", 2), 1),
        # The loaders take over as soon as the link lets them.
        ({"cpu": 0.1, "transfer": 0.9, "wire": 0.9, "provider": 0.6}, ("bandwidth", None), 0.6),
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
    replay, same = Replay(tasks.assign(application=0, attempt=0), 2, grid), np.ones(grid.bins)
    assert replay.stretched(same / 2, same) == pytest.approx(0.6)
    assert replay.stretched(same, same / 2) == pytest.approx(0.9)
    assert replay.without_skew() == pytest.approx(0.9)


@pytest.mark.alone
def test_a_run_that_changes_character_is_shown_as_phases(tmp_path):
    summary, _ = in_lab(tmp_path, *job("pair.py", "degrading", 8), bandwidth="50mbit")
    assert [phase["bottleneck"] for phase in summary["phases"]] == ["cpu", "network"]
    assert summary["verdict"]["confidence"] != "high"


def test_no_figure_is_given_that_the_recording_cannot_support(tmp_path):
    summary = profile(tmp_path, "sh", "-c", "timeout 2 sha256sum /dev/zero; true")
    rows = {(row["change"], row["factor"]): row for row in summary["what_if"]}
    assert (rows["serialization", None]["wall_s"], len(rows)) == (None, 9)
    assert "stacks" in rows["serialization", None]["reason"]
    faster = rows["cpu", 2]
    assert faster["low_s"] < faster["wall_s"] < faster["high_s"] < summary["wall_s"]
    assert rows["bandwidth", 2]["wall_s"] == summary["wall_s"]

"""Figures of traffic, on recordings of lab links whose speed is known."""

import re

import pytest

import mlprobe
from mlprobe.analyzers.pipeline import analyze
from mlprobe.recording.chunks import ChunkFile
from tests.corpus.case import CASES


@pytest.mark.parametrize(
    ("name", "mbit"),
    [
        ("pmls_slow_link", 25),  # the demo's job: each step is queued at once
        ("spark_collects_slow_link", 15),  # its connections are found late
        ("ray_actors_slow_link", 200),  # several processes share each link
        ("long_steps", 50),  # segments are lost, and the bytes behind them are counted late
    ],
)
def test_no_figure_is_above_the_links_speed(name, mbit):
    analysis = analyze([ChunkFile(path) for path in CASES[name].folder.glob("*.mlprobe")])
    usage = analysis.tables["usage"]
    moved = usage[["sent_bytes", "received_bytes"]]
    fastest_mbit = moved.max(axis=None) * 8e-6 / (usage.end_s - usage.start_s).max()
    assert 0.6 * mbit < fastest_mbit <= mbit

    flows = analysis.tables["flows"]
    crossed = flows[~flows.loopback.astype(bool)][moved.columns].sum()
    assert moved.sum().tolist() == pytest.approx(crossed.tolist(), rel=0.001)

    [full] = [one for one in analysis.summary.findings if one.kind == "saturated_link"]
    assert 0.6 * mbit < float(re.search(r"([\d.]+) Mbit/s", full.message)[1]) <= mbit


def test_rows_that_an_executor_hands_its_own_python_are_not_exchanged_bytes():
    # Each step fetches the model and returns a gradient: twice 101,770 floats.
    steps = mlprobe.load(CASES["spark_fast_link"].folder).summary["steps"]
    assert steps["bytes_per_step"] == pytest.approx(2 * 4 * 101_770, rel=0.15)

"""The live view's layout, at any size."""

import io
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from mlprobe.analyzers.live.monitor import Load, NodeLoad, Snapshot
from mlprobe.analyzers.live.rates import FlowRate
from mlprobe.analyzers.live.rolling import Judged
from mlprobe.views.live.frame import frame, status_line
from tests.views.samples import HOSTILE, SPELLED, with_advice


def snapshot_of(analysis, nodes, workers=1, host="node{}", silent=(), culprit=None):
    shares, history = analysis.summary.as_dict()["activities"], [0.2, 0.5, 1.0]
    loads = [
        NodeLoad(
            *(host.replace("{}", str(n)), shares, history, history, n == culprit),
            [
                Load(f"rank {n * workers + w}", shares, history, history, False)
                for w in range(workers)
            ],
            ended=False,
            silent_s=12.0 if n in silent else None,
        )
        for n in range(nodes)
    ]
    flows = [FlowRate(loads[0].name, "10.0.0.1:1", "10.0.0.2:2", 1e6, 0)]
    return Snapshot(analysis.command, 61.0, loads, flows, Judged(with_advice(analysis), 0, 60))


def drawn(snapshot, width=80, height=24):
    lines = frame(snapshot, Console(file=io.StringIO()), width, height)
    assert len(lines) <= height
    assert all(line.cell_len <= width for line in lines)
    return "\n".join(line.plain for line in lines)


def test_a_small_run_shows_each_worker_with_the_advice(analysis):
    text = drawn(snapshot_of(analysis, nodes=2, workers=2))
    for expected in ("rank 3", "▂▄▇", "Compress the gradients.", "save 30%", "8.0 Mbit/s  node0:"):
        assert expected in text


@pytest.mark.parametrize("host", ["node{}", "gpu-rack-a-{}.cluster.example.com"])
def test_64_nodes_all_fit_80_by_24_with_the_verdict_a_flow_and_a_line(analysis, host):
    text = drawn(snapshot_of(analysis, nodes=64, workers=8, host=host, silent=[40]))
    prefix = "node" if host == "node{}" else "a-"
    assert all(f"{prefix}{n} " in text for n in range(64))
    assert f"{prefix}40 silent" in text
    for expected in ("Network-bound", "10.0.0.2:2", "dist.all_reduce(gradients)"):
        assert expected in text


def test_silent_and_blamed_nodes_are_the_last_to_be_left_out(analysis):
    text = drawn(snapshot_of(analysis, nodes=500, silent=[499], culprit=498))
    assert "node499  silent" in text
    assert "node498*" in text
    assert " more" in text


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 200), st.integers(1, 70), st.integers(1, 80), st.integers(0, 4))
def test_a_frame_never_outgrows_its_room(analysis, width, height, nodes, workers):
    text = drawn(snapshot_of(analysis, nodes, workers, host="节点{}", silent=[1]), width, height)
    assert text.count("\n") < height


def test_the_jobs_words_stay_text(hostile):
    snapshot = snapshot_of(hostile, nodes=2, host=HOSTILE + "{}", silent=[1])
    snapshot = replace(snapshot, command=[HOSTILE])
    for text in (drawn(snapshot, width=300), status_line(snapshot)):
        assert SPELLED in text
        assert "\x1b" not in text

"""Snapshots of a run that is still going."""

import os
import shutil

import pytest

from benchmarks.generate import Job, SyntheticNode, generate
from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.analyzers.live import monitor
from mlprobe.analyzers.live.monitor import Monitor
from tests.corpus.case import CASES
from tests.harness import wait_until


def started(folder, job, seconds):
    nodes = [SyntheticNode(folder, job, rank) for rank in range(job.nodes)]
    for node in nodes:
        node.advance(seconds)
    return nodes


def test_the_tail_of_a_short_real_run_is_judged_as_the_whole_is(tmp_path):
    shutil.copytree(CASES["fed_by_process"].folder, tmp_path, dirs_exist_ok=True)
    snapshot = Monitor(tmp_path).refresh()
    live, whole = (
        snapshot.judged.analysis.summary.as_dict(),
        analyze_paths([tmp_path]).summary.as_dict(),
    )
    assert snapshot.over
    assert live["verdict"]["bottleneck"] == whole["verdict"]["bottleneck"]
    assert live["activities"] == pytest.approx(whole["activities"], abs=0.01)


def test_the_verdict_is_of_the_latest_minute(tmp_path):
    job = Job()
    nodes = started(tmp_path, job, 400)
    job.step_s = {"compute": 1.0}
    for node in nodes:
        node.advance(70)
    watcher = Monitor(tmp_path)
    judged = wait_until(lambda: watcher.refresh().judged)
    assert (judged.start_s, judged.end_s) == pytest.approx((410, 470))
    assert judged.analysis.summary.as_dict()["verdict"]["bottleneck"] == "cpu"


def test_the_verdict_waits_for_stacks_and_the_sparklines_do_not(tmp_path):
    job = Job(stack_window_s=30, step_s={"compute": 1.0})
    nodes = started(tmp_path, job, 100)
    job.step_s = {"parameter_exchange": 1.0}
    for node in nodes:
        node.advance(15)
    watcher = Monitor(tmp_path)
    judged = wait_until(lambda: watcher.refresh().judged)
    assert judged.end_s == pytest.approx(90)
    assert judged.analysis.summary.as_dict()["activities"]["compute"] > 0.99
    snapshot = watcher.refresh()
    [worker] = snapshot.nodes[0].processes
    assert worker.cores == [1] * 15 + [0] * 15
    assert worker.bytes_per_s == [0] * 15 + [250e6] * 15
    assert sorted(flow[3:5] for flow in snapshot.flows) == [(0, 125e6), (125e6, 0)]


def test_nodes_join_go_silent_and_end(tmp_path, monkeypatch):
    job = Job(nodes=3)
    first, second = (SyntheticNode(tmp_path, job, rank) for rank in range(2))
    os.utime(second.path, (0, 0))
    watcher = Monitor(tmp_path)
    assert [node.silent_s is not None for node in watcher.refresh().nodes] == [False, True]

    third = SyntheticNode(tmp_path, job, 2)
    first.advance(3)
    first.close()
    snapshot = watcher.refresh()
    assert [node.ended for node in snapshot.nodes] == [True, False, False]
    assert not snapshot.over

    third.close()
    monkeypatch.setattr(monitor, "SILENT_S", 0)
    assert watcher.refresh().over


def test_an_earlier_run_in_the_folder_is_not_taken_for_the_new_one(tmp_path):
    generate(tmp_path, Job(host="old", started_at=1e9), 2)
    watcher = Monitor(tmp_path, since=1.5e9)
    assert watcher.refresh().nodes == []
    started(tmp_path, Job(host="new"), 2)
    assert [node.name for node in watcher.refresh().nodes] == ["new0", "new1"]

import json
import os
from pathlib import Path

import pytest

from benchmarks.generate import Job, SyntheticNode, generate
from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.analyzers.reduce import node as reduce
from mlprobe.recording import pieces
from mlprobe.views.terminal.status_line import StatusLine
from tests.harness import BRIEF_JVMS, mlprobe, require_module, require_program

REAL_RUN = Path(__file__).parents[1] / "recording" / "format-1"


@pytest.mark.parametrize("real", [True, False])
def test_a_run_read_in_pieces_reads_the_same(tmp_path, monkeypatch, real):
    folder = REAL_RUN if real else generate(tmp_path, Job(2, workers=2, stack_window_s=2), 40)
    whole = analyze_paths([folder])
    cuts = []
    cut = pieces._Cutter.cut
    monkeypatch.setattr(pieces._Cutter, "cut", lambda *args: cuts.append(1) or cut(*args))
    monkeypatch.setattr(pieces, "_PIECE_CELLS", 1500)
    monkeypatch.setattr(pieces, "_LAG_US", 2_500_000)
    pieced = analyze_paths([folder])

    assert len(cuts) > 2
    for axis in ("activities", "resources"):
        assert pieced.summary.as_dict()[axis] == pytest.approx(
            whole.summary.as_dict()[axis], abs=0.015
        )
    for key in ("flows", "training"):
        assert pieced.summary.as_dict()[key] == whole.summary.as_dict()[key]
    assert pieced.tables["code"].seconds.sum() == pytest.approx(
        whole.tables["code"].seconds.sum(), rel=0.01
    )


def test_thinned_stacks_keep_the_ledger_and_the_lines(tmp_path, monkeypatch):
    generate(tmp_path, Job(2), 300)
    whole = analyze_paths([tmp_path])
    monkeypatch.setattr(reduce, "_SAMPLES_OF_ALL_NODES", 1000)
    thinned = analyze_paths([tmp_path])
    assert thinned.summary.as_dict()["activities"] == pytest.approx(
        whole.summary.as_dict()["activities"], abs=0.001
    )
    shares = [a.tables["lines"].groupby("line").share.sum().to_dict() for a in (thinned, whole)]
    assert shares[0] != shares[1]
    assert shares[0] == pytest.approx(shares[1], abs=0.04)


def test_a_short_stall_late_in_a_long_run_is_caught(tmp_path):
    job = Job(1, step_s={"compute": 1.0})
    node = SyntheticNode(tmp_path, job, 0)
    node.advance(3 * 3600)
    node.sleep(3)
    node.advance(60)
    node.close()
    summary = analyze_paths([tmp_path]).summary.as_dict()
    assert summary["stalls"] == [
        {"start_s": 10800, "duration_s": 3, "node": "node0", "pid": 4000, "at": "train.py:20"}
    ]
    assert any("stalled for 3.0 s" in line for line in summary["verdict"]["evidence"])


def test_pauses_that_come_with_every_step_are_not_stalls(tmp_path):
    node = SyntheticNode(tmp_path, Job(1, step_s={"compute": 1.0}), 0)
    for _ in range(20):
        node.advance(2)
        node.sleep(3)
    node.close()
    assert analyze_paths([tmp_path]).summary.as_dict()["stalls"] == []


def test_spark_gives_the_same_summary_as_the_local_engine(tmp_path):
    require_module("pyspark")
    require_program("java")
    local, spark = (
        mlprobe("report", "--json", "-o", tmp_path, REAL_RUN, *options, env=os.environ | BRIEF_JVMS)
        for options in ([], ["--engine", "spark", "--master", "local[2]"])
    )
    assert spark.returncode == 0, spark.stderr
    assert json.loads(spark.stdout) == json.loads(local.stdout)


def test_a_master_without_the_engine_is_refused():
    done = mlprobe("report", "--master", "local", REAL_RUN)
    assert done.returncode and "--engine spark" in done.stderr


def test_only_a_long_analysis_shows_progress(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    with StatusLine() as status:
        for now[0] in (1, 11, 12):
            status.show("Reducing", now[0], 64)
    assert capsys.readouterr().err == "mlprobe: Reducing, 11 of 64\n"

"""The exports for other tools, each read back by that tool."""

import gzip
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from mlprobe import cli
from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.analyzers.tables.curves import step_curves
from mlprobe.errors import MlprobeError
from mlprobe.views.exports import mlflow, speedscope
from tests.corpus.case import RECORDINGS
from tests.harness import require, require_module
from tests.views.samples import SPELLED, changed, summary_alone, with_steps

RUN = RECORDINGS / "torch_slow_link"
SPEEDSCOPE = Path(sys.prefix, "node_modules/speedscope/dist/release/file-format-schema.json")


@pytest.fixture(scope="module")
def real():
    return analyze_paths([RUN], map)


@pytest.fixture
def export(real, monkeypatch, capfd, tmp_path):
    """The command, in this process, so that each library loads once and RUN is analysed once."""

    def export(*arguments, analysis=real):
        monkeypatch.setattr("mlprobe.commands.export.analyze_paths", lambda paths: analysis)
        monkeypatch.setattr(sys, "argv", ["mlprobe", "export", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        output, errors = capfd.readouterr()
        return ending.value.code, (errors if ending.value.code else output).strip()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "MLFLOW" not in k})
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    return export


def test_curves_put_a_slow_step_at_its_own_number_and_count_the_steps_before_attach(analysis):
    stepping = with_steps(analysis)
    curves = step_curves(stepping)
    assert (curves.step_ms.idxmax(), curves.step_ms.max(), curves.index[-1]) == (100, 2000, 180)
    late = changed(stepping, steps=stepping.summary.steps.as_dict() | {"done": 681})
    assert step_curves(late).step_ms.idxmax() == 600


def test_curves_add_up_to_the_summary(real):
    curves, summary = step_curves(real), real.summary
    assert curves.index.is_monotonic_increasing and curves.index[-1] == summary.steps.done - 1
    weights = np.diff(curves.index, prepend=-1) * curves.step_ms
    for axis, shares in (("resource", summary.resources), ("activity", summary.activities)):
        own = curves.filter(like=f"{axis}/")
        assert own.sum(axis=1).to_numpy() == pytest.approx(1)
        leader = max(shares, key=shares.get)
        mean = np.average(own[f"{axis}/{leader}"], weights=weights)
        assert mean == pytest.approx(shares[leader], abs=0.05)
    sent_bytes = (curves.sent_bytes_per_s * weights / 1e3).sum()
    assert sent_bytes == pytest.approx(real.tables["usage"].sent_bytes.sum(), rel=0.1)


def test_tensorboard_reads_our_curves_beside_a_loss_that_is_still_being_written(
    export, real, tmp_path, monkeypatch
):
    require_module("tensorboard")
    # TensorBoard's own switch for reading without TensorFlow, which takes seconds to load.
    monkeypatch.setitem(sys.modules, "tensorboard.compat.notf", sys)
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.summary import Writer

    users = Writer(str(tmp_path))
    users.add_scalar("loss", 0.5, 1)
    users.flush()
    for _ in range(2):
        assert export("--to", "tensorboard", RUN, "-o", tmp_path, "--first-step", 1)[0] == 0
    reader = EventAccumulator(str(tmp_path)).Reload()
    users.add_scalar("loss", 0.25, 2)
    users.close()
    assert [event.step for event in reader.Reload().Tensors("loss")] == [1, 2]

    curves, events = step_curves(real), reader.Scalars("mlprobe/step_ms")
    assert [event.step for event in events] == list(curves.index + 1)
    assert [event.value for event in events] == pytest.approx(list(curves.step_ms))
    ended_s = real.summary.started_unix_s + real.summary.training.end_s
    assert events[-1].wall_time == pytest.approx(ended_s, abs=1)
    assert {"mlprobe/resource/network", "mlprobe/memory_bytes"} < set(reader.Tags()["scalars"])


def test_mlflow_gets_the_curves_once_in_the_users_own_run_and_leaves_it_open(export, real):
    require_module("mlflow")
    from mlflow import MlflowClient

    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"  # a new database takes many seconds to make
    client = MlflowClient(Path("mlruns").absolute().as_uri())
    run = client.create_run("0").info.run_id
    client.log_metric(run, "loss", 0.5, step=3)
    for _ in range(2):
        assert export("--to", "mlflow", RUN, "-o", "mlruns", "--run-id", run) == (0, run)
    history = client.get_metric_history(run, "mlprobe/step_ms")
    assert sorted((m.step, m.value) for m in history) == list(step_curves(real).step_ms.items())
    found = client.get_run(run)
    assert (found.info.status, found.data.metrics["loss"]) == ("RUNNING", 0.5)
    assert found.data.tags["mlprobe.headline"] == real.summary.verdict.headline
    status, said = export("--to", "mlflow", RUN, "-o", "mlruns", "--run-id", "f" * 32)
    assert status == 2 and "not found" in said and "--run-id" in said


def test_mlflow_gets_a_finished_run_of_its_own_in_a_folder(export, real):
    require_module("mlflow")
    status, run = export("--to", "mlflow", RUN, "-o", "mlruns")
    assert status == 0, run
    assert export("--to", "mlflow", RUN, "-o", "mlruns", "--run-id", run) == (0, run)
    from mlflow import MlflowClient

    client = MlflowClient(Path("mlruns").absolute().as_uri())
    assert client.get_run(run).info.status == "FINISHED"
    history = client.get_metric_history(run, "mlprobe/resource/network")
    assert [metric.step for metric in history] == list(step_curves(real).index)


def test_mlflows_store_is_a_uri_a_database_or_a_folder():
    stores = ["https://mlflow.example/a", "databricks", "/runs/mlflow.db", "/my runs"]
    uris = [*stores[:2], "sqlite:////runs/mlflow.db", "file:///my%20runs"]
    assert list(map(mlflow.uri_of, stores)) == uris


def test_speedscopes_schema_takes_the_file_and_each_process_keeps_its_time(export, real, hostile):
    require(SPEEDSCOPE.exists(), "speedscope from npm, as scripts/test installs it")
    import jsonschema

    assert export("--to", "speedscope", RUN, "-o", "real.json") == (0, "real.json")
    speedscope.write_profiles(hostile, Path("hostile.json"))
    files = [json.loads(Path(name).read_text()) for name in ("real.json", "hostile.json")]
    for file in files:
        jsonschema.validate(file, json.loads(SPEEDSCOPE.read_text()))
    assert files[1]["profiles"][0]["name"] == f"rank 0 on {SPELLED}0"

    frames, (first, second, *_) = files[0]["shared"]["frames"], files[0]["profiles"]
    assert (first["name"], second["name"]) == ("rank 0 on node0", "rank 1 on node1")
    code = real.tables["code"].query("node == 'node0' and role == 'worker'")
    assert sum(first["weights"]) == pytest.approx(first["endValue"])
    assert first["endValue"] == pytest.approx(code.seconds.sum())
    hottest = [frames[number] for number in first["samples"][np.argmax(first["weights"])]]
    expected = code.groupby("frames").seconds.sum().idxmax()
    assert tuple(frame["name"] for frame in hottest) == expected
    assert expected[-1].endswith(f"({hottest[-1]['file']}:{hottest[-1]['line']})")


def training_s(trace):
    (training,) = (e for e in trace["traceEvents"] if e["name"] == "training" and "ts" in e)
    return trace["baseTimeNanoseconds"] / 1e9 + training["ts"] / 1e6


def test_a_perfetto_trace_is_on_unix_time_or_on_the_clock_of_the_trace_that_it_takes_in(
    export, real
):
    began_s = real.summary.started_unix_s + real.summary.training.start_s
    export("--to", "perfetto", RUN, "-o", "alone.json")
    alone = json.loads(Path("alone.json").read_text())
    assert (alone["baseTimeNanoseconds"], training_s(alone)) == (
        0,
        pytest.approx(began_s, abs=1e-3),
    )

    # As PyTorch writes it, where a GPU's number is its pid.
    base_s = int(began_s) - 5000
    kernel = {"ph": "X", "name": "gemm", "pid": 1, "tid": 7, "ts": 5000123456.789, "dur": 3.5}
    theirs = {"schemaVersion": 1, "baseTimeNanoseconds": base_s * 10**9, "traceEvents": [kernel]}
    Path("torch.json.gz").write_bytes(gzip.compress(json.dumps(theirs).encode()))
    export("--to", "perfetto", RUN, "-o", "both.json", "--with-trace", "torch.json.gz")
    both = json.loads(Path("both.json").read_text())
    assert both["baseTimeNanoseconds"] == base_s * 10**9
    assert training_s(both) == pytest.approx(began_s, abs=1e-3)
    assert [event for event in both["traceEvents"] if event["pid"] == 1] == [kernel]

    status, said = export(
        "--to", "perfetto", RUN, "--with-trace=alone.json", "--with-trace=both.json"
    )
    assert status == 2 and "different bases" in said


@pytest.mark.parametrize("to", ["tensorboard", "mlflow"])
def test_a_run_without_steps_is_refused_with_the_reason_and_nothing_is_written(
    export, analysis, to
):
    require_module(to)
    status, said = export("--to", to, RUN, "-o", "out", analysis=analysis)
    assert status == 2 and "no steps were counted" in said
    assert analysis.summary.steps_reason in said and os.listdir() == []


def test_a_run_without_stacks_is_refused_by_speedscope(analysis, tmp_path):
    with pytest.raises(MlprobeError, match="has no stacks"):
        speedscope.write_profiles(summary_alone(analysis), tmp_path / "a.json")


@pytest.mark.parametrize(
    ("to", "module"), [("tensorboard", "tensorboard"), ("mlflow", "mlflow"), ("parquet", "pyarrow")]
)
def test_a_missing_extra_is_named(export, monkeypatch, to, module):
    monkeypatch.setitem(sys.modules, module, None)
    status, said = export("--to", to, RUN, "-o", "out")
    assert status == 2 and f"pip install '.[{to}]'" in said


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--to", "perfetto"], "name the run"),
        (["--to", "grafana", RUN], "Give no PATH"),
        (["--to", "perfetto", "--run-id", "a", RUN], "is for --to mlflow"),
        (["--to", "tensorboard", "-o", "s3://logs", RUN], "no local path"),
        (["--to", "tensorboard", "--first-step=-1", RUN], "a step's number"),
        (["--to", "perfetto", "--with-trace", __file__, RUN], "no whole trace"),
    ],
)
def test_bad_options_are_refused(export, arguments, expected):
    status, said = export(*arguments)
    assert status == 2 and expected in said

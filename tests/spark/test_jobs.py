"""Real Spark jobs that know nothing of mlprobe."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mlprobe.recording.chunks import ChunkFile
from tests.harness import (
    JOBS,
    in_lab,
    job,
    mlprobe,
    profile,
    require_module,
    require_program,
    roles,
    summary_in,
    verdict,
)


@pytest.fixture
def spark(tmp_path):
    """An environment that keeps Spark on loopback, with its scratch files in view."""
    require_module("pyspark")
    require_program("java")
    (tmp_path / "tmp").mkdir()
    return os.environ | {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_SUBMIT_ARGS": "--master local[2] pyspark-shell",
        "TMPDIR": str(tmp_path / "tmp"),
    }


def state_of(summary, sensor):
    return {row["state"] for row in summary["sensors"] if row["name"] == sensor}


def test_python_arithmetic_is_compute_and_sparks_settings_are_not_kept(tmp_path, spark):
    summary = profile(tmp_path, *job("spark_job.py", "arithmetic"), env=spark)
    assert verdict(summary, "activity") == ("cpu", "compute")
    assert [p["slots"] for p in summary["processes"] if p["role"] == "worker"] == [2]
    assert [stage["tasks"] for stage in summary["stages"]] == [8]
    assert state_of(summary, "jvm_stacks") == state_of(summary, "spark_event_log") == {"ok"}
    recording = ChunkFile(next(tmp_path.glob("*.mlprobe")))
    assert "hunter2" not in repr([recording.header, *recording.chunks()])
    assert not list((tmp_path / "tmp").glob("mlprobe-*"))


def test_passes_over_cached_objects_are_serialization_and_the_users_log_is_kept(tmp_path, spark):
    history = tmp_path / "history"
    history.mkdir()
    (tmp_path / "spark-defaults.conf").write_text(
        f"spark.eventLog.enabled true\nspark.eventLog.dir {history}\n"
    )
    spark["SPARK_CONF_DIR"] = str(tmp_path)
    summary = profile(tmp_path / "run", *job("spark_job.py", "cached_objects"), env=spark)
    assert verdict(summary, "activity") == ("cpu", "serialization")
    (log,) = history.glob("[!.]*")
    alone = json.loads(mlprobe("report", "--json", log, cwd=tmp_path).stdout)
    assert [s["run_s"] for s in summary["stages"]] == [s["run_s"] for s in alone["stages"]]
    assert len(alone["stages"]) == 20


def test_a_wide_repartition_is_shuffle_and_locally_never_network(tmp_path, spark):
    summary = profile(tmp_path, *job("spark_job.py", "repartition"), env=spark)
    assert verdict(summary, "activity") == ("cpu", "shuffle")
    assert summary["serialization_within"]["shuffle"] > 0.1
    assert summary["resources"]["network"] == 0


@pytest.mark.alone
def test_a_standalone_cluster_on_a_slow_link_is_network_bound(tmp_path, spark):
    import pyspark

    spark |= {"SPARK_HOME": str(Path(pyspark.__file__).parent), "SCRATCH": str(tmp_path / "tmp")}
    command = ["bash", JOBS / "standalone.sh", JOBS / "spark_job.py", "repartition", 1]
    summary, _ = in_lab(tmp_path / "run", *command, bandwidth="30mbit", env=spark)
    assert verdict(summary, "activity") == ("network", "shuffle")
    assert roles(summary).count("worker") == 2
    kinds = [flow["kind"] for flow in summary["flows"] if flow["local"].startswith("10.")]
    assert kinds[0] == "shuffle"
    assert "control" in kinds


@pytest.mark.parametrize(
    ("options", "attaches"),
    [
        ([], True),
        (["-Xrs"], True),
        (["-XX:+DisableAttachMechanism"], False),
        (["-XX:+DisableAttachMechanism", "-Xrs", "-XX:-UsePerfData"], False),
    ],
)
def test_attaching_never_kills_a_jvm_or_prints_on_its_streams(tmp_path, options, attaches):
    require_program("javac")
    subprocess.run(["javac", "-d", tmp_path, JOBS / "Busy.java"], check=True)
    java = ["java", *options, "-cp", tmp_path, "Busy", 11 if attaches else 5]
    done = mlprobe("run", "-o", tmp_path, "--", "sh", "-c", 'exec "$@" 2>&1', "sh", *java)
    assert (done.returncode, done.stdout) == (0, "done\n")
    summary = summary_in(tmp_path)
    assert verdict(summary, "activity") == ("cpu", "serialization" if attaches else "unknown")
    assert state_of(summary, "jvm_stacks") == {"ok" if attaches else "off"}

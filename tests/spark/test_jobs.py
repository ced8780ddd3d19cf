"""What only a live Spark can show. Verdicts on Spark jobs are tested on stored recordings."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mlprobe.recording.chunks import ChunkFile
from tests.harness import mlprobe, require_module, require_program, summary_in, wait_until
from tests.spark.watching import (
    PRIVATE,
    cells,
    folders_of,
    jvms_of,
    require_namespaces,
    running,
    sensor,
)

PATIENCE_S = 120
# Two stages of three tasks, and between them a wait for the test.
JOB = """
import os, sys, time
from pyspark import SparkConf, SparkContext

context = SparkContext(conf=SparkConf().set("spark.some.secret", "hunter2"))
print(context.range(100, numSlices=3).sum(), flush=True)
while not os.path.exists(os.environ["GO_ON"]):
    time.sleep(0.1)
print(context.range(10, numSlices=3).sum())
context.stop()
"""
OUTPUT = "4950\n45\n"


@pytest.fixture
def spark(tmp_path):
    """Options for a process that keep Spark light, on loopback, and silent but for errors."""
    require_module("pyspark")
    require_program("java")
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "spark-defaults.conf").write_text(
        "spark.master local[1]\nspark.ui.enabled false\nspark.ui.showConsoleProgress false\n"
        "spark.driver.extraJavaOptions -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xverify:none\n"
    )
    (tmp_path / "log4j2.properties").write_text(
        "rootLogger.level=error\nrootLogger.appenderRef.out.ref=out\n"
        "appender.out.type=Console\nappender.out.name=out\nappender.out.target=SYSTEM_OUT\n"
    )
    environment = os.environ | {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYTHONWARNINGS": "ignore",
        "SPARK_CONF_DIR": str(tmp_path),
        "PYSPARK_PYTHON": sys.executable,
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "GO_ON": str(tmp_path / "go_on"),
    }
    yield {"env": environment, "cwd": tmp_path}
    (tmp_path / "go_on").touch()


def wait_for(folder, table):
    wait_until(lambda: cells(folder, table) or cells(folder, "outcome"), PATIENCE_S)
    assert not cells(folder, "outcome")


def finish(run, tmp_path):
    (tmp_path / "go_on").touch()
    return run.communicate(timeout=PATIENCE_S)[0], run.returncode


def test_a_python_job_gets_stages_and_stacks_and_its_settings_are_not_kept(tmp_path, spark):
    with running(tmp_path, sys.executable, "job.py", **spark) as run:
        wait_for(tmp_path, "spark_tasks")
        wait_for(tmp_path, "jvm_samples")
        (jvm,) = jvms_of(run)
        assert len(folders_of(jvm.pid)) == 2
        assert finish(run, tmp_path) == (OUTPUT, 0)
    assert [stage["tasks"] for stage in summary_in(tmp_path)["stages"]] == [3, 3]
    assert sensor(tmp_path, "spark_event_log") == ("ok", "")
    recording = ChunkFile(next(tmp_path.glob("*.mlprobe")))
    assert "hunter2" not in repr([recording.header, *recording.chunks()])
    wait_until(lambda: not folders_of(jvm.pid))


def test_the_users_own_log_is_read_through_the_jobs_mounts_and_kept(tmp_path, spark):
    require_namespaces()
    for name in ("history", "elsewhere"):
        (tmp_path / name).mkdir()
    with (tmp_path / "spark-defaults.conf").open("a") as settings:
        settings.write(f"spark.eventLog.enabled true\nspark.eventLog.dir {tmp_path}/elsewhere\n")
    script = "mount --bind history elsewhere && exec spark-submit job.py"
    with running(tmp_path, *PRIVATE, "sh", "-c", script, **spark) as run:
        wait_for(tmp_path, "spark_tasks")
        assert finish(run, tmp_path) == (OUTPUT, 0)
    (log,) = (tmp_path / "history").glob("[!.]*")
    alone = json.loads(mlprobe("report", "--json", log, cwd=tmp_path).stdout)
    assert [s["run_s"] for s in summary_in(tmp_path)["stages"]] == [
        s["run_s"] for s in alone["stages"]
    ]
    assert (len(alone["stages"]), alone["complete"]) == (2, True)


def test_spark_that_outlives_the_job_ends_well_and_its_log_then_goes(tmp_path, spark):
    script = "(spark-submit job.py; echo $?) >output 2>&1 & read line"
    with running(tmp_path, "sh", "-c", script, stdin=subprocess.PIPE, **spark) as run:
        wait_for(tmp_path, "spark_tasks")
        (jvm,) = jvms_of(run)
        run.communicate("\n", timeout=PATIENCE_S)
    assert any("spark" in folder.name for folder in folders_of(jvm.pid))
    (tmp_path / "go_on").touch()
    wait_until(lambda: not folders_of(jvm.pid), PATIENCE_S)
    wait_until(lambda: re.search(r"\n45\n(.*\n)*\d+\n", (tmp_path / "output").read_text()))
    assert (tmp_path / "output").read_text().endswith(OUTPUT + "0\n")
    assert "ERROR" not in (tmp_path / "output").read_text()


def test_the_kept_listener_is_what_its_source_compiles_to(tmp_path):
    require_module("pyspark")
    require_program("javac")
    root = Path(__file__).parents[2]
    subprocess.run([root / "scripts/build-spark-listener", tmp_path], check=True)
    kept = root / "mlprobe/agents/launch/spark_hook/classes"
    listings = [
        subprocess.check_output(["javap", "-p", "-c", "-cp", folder, "MlprobeListener"], text=True)
        for folder in (tmp_path, kept)
    ]
    # Each javac numbers its constants, and so pads its columns, in its own way.
    fresh, old = (re.sub(r"#\d+|\s+", "", listing) for listing in listings)
    assert fresh == old


def test_a_job_that_names_a_log_folder_in_secret_still_has_no_log_and_gets_stages(tmp_path, spark):
    """No scan finds the setting, as in a jar. One folder is missing, and the other stays empty."""
    (tmp_path / "history").mkdir()
    (tmp_path / "job.py").write_text(
        "import os\nfrom pyspark import SparkConf, SparkContext\n"
        "for name in ('missing', 'history'):\n"
        "    conf = SparkConf().set('spark.event' + 'Log.dir', os.path.abspath(name))\n"
        "    with SparkContext(conf=conf) as context:\n"
        "        total = context.range(10, numSlices=2).sum()\n"
        "        print(total, context.getConf().get('spark.extra' + 'Listeners'))\n"
    )
    done = mlprobe("run", "-o", "out", "--", sys.executable, "job.py", **spark)
    assert (done.returncode, done.stdout) == (0, "45 None\n45 None\n")
    assert not list((tmp_path / "history").iterdir()) and not (tmp_path / "missing").exists()
    assert [stage["tasks"] for stage in summary_in(tmp_path / "out")["stages"]] == [2, 2]

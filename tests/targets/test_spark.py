import json
import shutil
import subprocess
import sys

import pytest

from mlprobe.targets.assignment import EVENTS_VARIABLE
from tests.targets.jobs import (
    ENDLESS,
    SMALL,
    Job,
    assert_matches_reference,
    eventually,
    need,
    need_module,
    train,
)

# Both estimators share one local session: a cluster takes longer to start than they take to fit.
FIT_BOTH = """
from pyspark import SparkConf, SparkContext
from mlprobe.targets import data
from mlprobe.targets.spark import mllib
from tests.targets.reference import work_of

with SparkContext("local[2]", conf=SparkConf().set("spark.ui.enabled", "false")) as context:
    for task in "logreg", "mlp":
        size = ["--rows", 1000, "--features", 32, "--steps", 10]
        work = work_of("spark", "--mode", "mllib", "--task", task, *size)
        mllib.train(context, work, data.load_all(work)[1])
"""


@pytest.fixture(autouse=True)
def platform():
    need_module("pyspark")
    need(shutil.which("java"), "Java")


@pytest.mark.parametrize(("mode", "task", "steps"), [("driver", "mlp", 15), ("rdd", "logreg", 5)])
def test_sgd_on_real_executors_matches_one_process(mode, task, steps):
    size = ["--rows", 1600, "--batch", 200, "--steps", steps]
    arguments = ["spark", *SMALL, "--mode", mode, "--task", task, *size]
    result = train(*arguments)
    assert_matches_reference(result, *arguments)
    assert result["accuracy"] >= 0.75


def test_mllib_learns_both_tasks(monkeypatch, pytestconfig):
    monkeypatch.setenv(EVENTS_VARIABLE, "1")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    output = subprocess.check_output([sys.executable, "-c", FIT_BOTH], cwd=pytestconfig.rootpath)
    results = [json.loads(line)["result"] for line in output.splitlines() if b'"result"' in line]
    assert [result["task"] for result in results] == ["logreg", "mlp"]
    for result in results:
        assert result["accuracy"] >= 0.75 and 0 < result["loss"] < 1
        assert 1 <= result["steps"] <= 10 and result["samples"] == 1000 * result["steps"]


def test_a_dead_executor_ends_the_job():
    with Job("spark", *ENDLESS, "--workers", 1) as job:
        eventually(lambda: job.processes("pyspark.daemon"))
        [executor] = job.processes("CoarseGrainedExecutorBackend")
        executor.kill()
        status, output, errors = job.finish()
    assert (status, output) == (2, "") and "the executor at 127.0.0.1:" in errors


def test_missing_java_gets_one_line_with_the_fix(tmp_path):
    with Job("spark", JAVA_HOME=str(tmp_path)) as job:
        status, _, errors = job.finish()
    [line] = errors.splitlines()
    assert status == 2 and "Spark needs Java 17" in line and "install" in line

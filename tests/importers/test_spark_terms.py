"""Spark's work by the user's calls and operators, its settings, and the findings from them."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlprobe.agents.launch import spark_setup
from mlprobe.importers import spark_queries, spark_settings
from mlprobe.importers.spark_calls import call_of
from mlprobe.importers.spark_log import read_log
from tests.harness import mlprobe
from tests.importers.test_spark_counts import Log, findings_of
from tests.importers.test_spark_log import PUBLIC, public, summary_of

THREAD = "$anonfun$withThreadLocalCaptured$2 at CompletableFuture.java:1768"
IN_THREAD = """org.apache.spark.sql.execution.SQLExecution$.$anonfun$run$2(SQLExecution.scala:328)
java.base/java.util.concurrent.CompletableFuture$AsyncSupply.run(CompletableFuture.java:1768)"""
FROM_PYTHON = """
java.base/jdk.internal.reflect.NativeMethodAccessorImpl.invoke(NativeMethodAccessorImpl.java:75)
py4j.Gateway.invoke(Gateway.java:282)"""
ALS = """org.apache.spark.rdd.RDD.flatMap(RDD.scala:427)
org.apache.spark.ml.recommendation.ALS$.computeFactors(ALS.scala:1782)
org.apache.spark.ml.recommendation.ALS.$anonfun$fit$1(ALS.scala:737)
org.apache.spark.ml.util.Instrumentation$.instrumented(Instrumentation.scala:191)"""
FOREST = """org.apache.spark.rdd.RDD.collect(RDD.scala:1)
org.apache.spark.ml.tree.impl.RandomForest$.run(RandomForest.scala:2)
org.apache.spark.ml.classification.RandomForestClassifier$$anonfun$train$1.apply(R.scala:3)
org.apache.spark.ml.Predictor.fit(Predictor.scala:4)
scala.collection.Iterator.foreach(Iterator.scala:5)
org.apache.spark.ml.Pipeline.fit(Pipeline.scala:6)
com.shop.Train$.main(Train.scala:31)"""
INDEXER = "org.apache.spark.ml.feature.StringIndexer.fit(StringIndexer.scala:241)"


@pytest.mark.parametrize(
    ("name", "stack", "call"),
    [
        (THREAD, IN_THREAD, ("", "")),
        ("showString at NativeMethodAccessorImpl.java:0", "", ("show", "")),
        ("collect at /app/job.py:53", FROM_PYTHON, ("collect", "job.py:53")),
        ("flatMap at ALS.scala:1782", ALS + FROM_PYTHON, ("ALS.fit", "")),
        (
            "collect at RandomForest.scala:2",
            FOREST,
            ("RandomForestClassifier.fit", "Train.scala:31"),
        ),
        (
            "select 'hunter2' at noon",
            "org.apache.spark.sql.Dataset.count(D.scala:1)",
            ("count", ""),
        ),
    ],
)
def test_a_call_is_the_users_own(name, stack, call):
    assert call_of(name, stack) == call


@settings(derandomize=True, max_examples=200)
@given(st.text(), st.lists(st.sampled_from((ALS + "\n" + FOREST).splitlines()) | st.text()))
def test_a_call_is_never_invented(name, frames):
    stack = "\n".join(frames)
    action, place = call_of(name, stack)
    assert place in name + stack
    assert all(word in f"{name}{stack} fit" for word in action.split("."))


class QueryLog(Log):
    """Each query is one stage, whose two tasks scan some files."""

    def __init__(self, slots=2, **properties):
        super().__init__(slots)
        self.add("EnvironmentUpdate", {"Spark Properties": properties})

    def query(self, stack="", folder="sales", columns="a", files="Parquet", read=10**8, scan=1800):
        number = self._stages
        about = {"Location": f"Index[s3://key:hunter2@data/{folder}]", "Format": files}
        timers = [{"name": "scan time" if scan else "rows", "accumulatorId": 2 * number}]
        reader = {"nodeName": f"Scan {files.lower()} db.hunter2", "metrics": timers}
        reader["metadata"] = about | {"ReadSchema": columns}
        plan = {"nodeName": "Sort", "metrics": [{"accumulatorId": 2 * number + 1}]}
        self.events.append(
            {"Event": spark_queries.STARTED, "executionId": number, "details": stack}
            | {"description": "count at job.py:7", "sparkPlanInfo": plan | {"children": [reader]}}
        )
        metrics = [{"ID": 2 * number + n, "Value": str(scan)} for n in (1, 0)]
        self.job(THREAD, 1000, query=number, Details=IN_THREAD, Accumulables=metrics)
        self.measure(**{"Input Metrics": {"Bytes Read": read // 2}})

    def measure(self, **metrics):
        """Gives timers to the tasks that lack them."""
        for event in self.events:
            if event["Event"].endswith("TaskEnd"):
                run_ms = event["Task Info"]["Finish Time"] - event["Task Info"]["Launch Time"]
                timers = {"Executor Run Time": run_ms, "Executor CPU Time": run_ms * 10**6}
                event.setdefault("Task Metrics", timers | metrics)


def remedies_of(summary):
    return [finding["remedy"] for finding in summary["findings"]]


def test_a_stage_has_its_querys_call_its_operators_and_its_longest_task(tmp_path):
    log = QueryLog()
    log.query()
    log.query()
    summary = log.summary(tmp_path)
    stage = summary["stages"][0]
    assert (stage["name"], stage["longest_task_s"]) == ("count at job.py:7", 1)
    assert stage["operators"] == ["Scan parquet", "Sort"]
    assert summary["spark"]["actions"] == [
        {"name": "count at job.py:7", "jobs": 2, "stages": 2, "tasks": 4, "elapsed_s": 2}
    ]
    assert "hunter2" not in str(read_log(tmp_path / "log").cells)


@public
def test_every_view_of_a_log_has_the_users_terms(tmp_path):
    name = "local-1776286786993.zstd"
    screen = mlprobe("report", PUBLIC / name, cwd=tmp_path).stdout
    tree = mlprobe("report", "--tree", PUBLIC / name, cwd=tmp_path).stdout
    files = [
        (tmp_path / "reports" / name / one).read_text() for one in ("report.html", "summary.json")
    ]
    for text in (screen, tree, *files):
        assert "CompletableFuture" not in text and "AccessorImpl" not in text
    for text in (tree, *files):
        assert "collect at generate_events.py" in text and "SortMergeJoin" in text
        assert re.search("(?i)longest.task", text)


@public
def test_a_public_fit_goes_by_its_estimator():
    stages = summary_of(PUBLIC / "xgboost_eventlog.zstd")["stages"]
    fits = [one["id"] for one in stages if one["name"].startswith("XGBoostClassifier.fit")]
    assert fits == [1, 3, 4, 7]


def test_only_the_harmless_settings_are_kept_and_numbers_are_numbers(tmp_path):
    harmless = {"spark.memory.fraction": "0.3", "spark.sql.adaptive.enabled": "FALSE"}
    log = QueryLog(**harmless, **{"spark.hadoop.fs.s3a.secret.key": "hunter2"})
    session = {"spark.sql.shuffle.partitions": "8", "spark.job.description": "hunter2"}
    log.add("JobStart", {"Submission Time": log.now, "Properties": session})
    log.summary(tmp_path)
    cells = read_log(tmp_path / "log").cells["spark_settings"]
    assert dict(zip(cells[1::3], map(json.loads, cells[2::3]), strict=True)) == {
        "spark.memory.fraction": 0.3,
        "spark.sql.adaptive.enabled": False,
        "spark.sql.shuffle.partitions": 8,
    }


def test_the_listener_writes_the_settings_that_are_read():
    source = Path(spark_setup.__file__).with_name("spark_hook") / "MlprobeListener.java"
    listed = re.search(r"KEPT =(.*?);", source.read_text(), re.DOTALL)[1]
    ours = {*spark_settings.KEPT, spark_settings.QUERY, spark_settings.ROOT_QUERY}
    assert set(re.findall(r'"(.*?)"', listed)) == ours


SHUFFLED = {"Shuffle Read Metrics": {"Local Bytes Read": 100}}


@pytest.mark.parametrize(
    ("partitions", "tasks", "stack", "remedy"),
    [
        ("50", 50, "", "fewer_shuffle_partitions"),
        ("2", 200, "", "coalesce"),
        ("50", 50, ALS, "als_blocks"),
    ],
)
def test_tiny_tasks_are_blamed_on_what_sets_their_number(
    tmp_path, partitions, tasks, stack, remedy
):
    log = QueryLog(**{"spark.sql.shuffle.partitions": partitions})
    log.add("StageSubmitted", {"Stage Info": {"Stage ID": 0, "Details": stack}})
    for index in range(tasks):
        log._attempt(0, index, 100, "Success")
        log.now += 50
    log.measure(**SHUFFLED)
    assert remedies_of(log.summary(tmp_path)) == [remedy]


def test_an_estimator_with_too_few_blocks_is_given_more(tmp_path):
    log = QueryLog(slots=40)
    log.job("flatMap at ALS.scala:1782", 5000, tasks=[["Success"]] * 10, Details=ALS)
    log.measure(**SHUFFLED)
    [finding] = log.summary(tmp_path)["findings"]
    assert (finding["kind"], finding["remedy"]) == ("too_few_tasks", "als_blocks")


@pytest.mark.parametrize(
    ("fraction", "remedy"), [("0.1", "default_memory_fraction"), ("0.6", "more_partitions")]
)
def test_a_spill_is_blamed_on_memory_that_the_job_gave_away(tmp_path, fraction, remedy):
    log = QueryLog(**{"spark.memory.fraction": fraction})
    log.job("sort at job.py:1", 5000)
    written = {"Shuffle Bytes Written": 10**9, "Shuffle Write Time": 10**9}
    log.measure(**{"Disk Bytes Spilled": 10**9, "Shuffle Write Metrics": written})
    assert remedies_of(log.summary(tmp_path)) == [remedy]


def test_scans_after_the_first_cost_what_spark_timed(tmp_path):
    log = QueryLog()
    for _ in range(4):
        log.query()
    [finding] = log.summary(tmp_path)["findings"]
    assert "100 MB of `sales` is scanned 4 times" in finding["message"]
    assert finding["cost_s"] == pytest.approx(3 * 0.9, rel=0.03)
    assert finding["saved_share"] == pytest.approx(2 * 0.9 / 4, rel=0.03)


@pytest.mark.parametrize(
    ("query", "is_repeated"),
    [
        (lambda n: {"folder": f"day{n}"}, False),
        (lambda n: {"columns": f"c{n}"}, False),
        (lambda n: {"read": (n + 1) * 10**7}, False),
        (lambda n: {"scan": 20}, False),
        (lambda n: {"columns": f"c{n}", "files": "CSV", "scan": None}, True),
    ],
)
def test_only_a_costly_scan_of_the_same_data_is_repeated(tmp_path, query, is_repeated):
    log = QueryLog()
    for number in range(4):
        log.query(**query(number))
    assert ("repeated_scan" in findings_of(log.summary(tmp_path))) == is_repeated


@pytest.mark.parametrize(("between", "remedies"), [(None, ["one_fit"]), (FOREST, [])])
def test_a_search_that_refits_one_indexer_has_no_fit_for_each_column(tmp_path, between, remedies):
    log = QueryLog()
    for number in range(5):
        log.query(INDEXER, columns=f"c{number}")
        if between:
            log.query(between, columns=f"other{number}")
    assert remedies_of(log.summary(tmp_path)) == remedies


def test_a_plan_too_deep_to_parse_loses_no_stage(tmp_path):
    log = QueryLog()
    log.query()
    log.summary(tmp_path)
    plan = '{"children":[' * 50_000 + "]}" * 50_000
    with (tmp_path / "log").open("a") as file:
        file.write(
            f'{{"Event":"{spark_queries.STARTED}","executionId":9,"sparkPlanInfo":{plan}}}\n'
        )
    assert read_log(tmp_path / "log").complete

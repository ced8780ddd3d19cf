"""Jobs, tasks, attempts and failures. The public logs' were counted from their JSON alone."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import mlprobe
from tests.importers.test_spark_log import PUBLIC, public, summary_of

KEYS = "jobs failed_jobs running_jobs tasks attempts failed_tasks killed_tasks running_tasks"
COUNTS = {
    "app-20180109111548-0000": (1, 0, 0, 20, 22, 2, 0, 0),
    "application_1628109047826_1317105": (1, 0, 0, 4, 5, 0, 1, 0),
    "db_sim_eventlog": (1, 0, 0, 2801, 2801, 0, 0, 0),
    "eventlog_v2_local-1623876083964": (1, 0, 0, 2801, 2801, 0, 0, 0),
    "eventlog_v2_spark-cc4d115f011443d787f03a71a476a745": (6, 0, 0, 73, 73, 0, 0, 0),
    "local-1776286786993.zstd": (23, 1, 0, 42, 52, 11, 1, 0),
    "rapids_join_eventlog.zstd": (1, 0, 0, 213, 213, 0, 0, 0),
    "truncated_eventlog": (2, 0, 1, 24, 24, 0, 0, 3),
    "xgboost_eventlog.zstd": (9, 0, 0, 155, 155, 0, 0, 0),
}


def counts_of(summary):
    return tuple(summary["spark"][key] for key in KEYS.split())


def findings_of(summary):
    return {finding["kind"]: finding["message"] for finding in summary["findings"]}


@public
@pytest.mark.parametrize("name", COUNTS)
def test_a_public_log_gives_its_counts(name):
    assert counts_of(summary_of(PUBLIC / name)) == COUNTS[name]


@public
def test_one_slow_task_with_a_speculative_copy_is_skew():
    summary = summary_of(PUBLIC / "application_1628109047826_1317105")
    assert summary["spark"]["speculative_tasks"] == 1
    assert findings_of(summary).keys() == {"skew"}
    assert "63.8 s" in findings_of(summary)["skew"]


@public
def test_tasks_that_have_not_ended_fill_their_slots():
    summary = summary_of(PUBLIC / "truncated_eventlog")
    assert [stage["tasks"] for stage in summary["stages"]] == [12, 6, 6]
    assert "too_few_tasks" not in findings_of(summary)


@public
def test_a_failed_job_its_failed_tasks_and_a_spill_are_shown(tmp_path):
    name = "local-1776286786993.zstd"
    screen = mlprobe("report", PUBLIC / name, cwd=tmp_path).stdout
    page = (tmp_path / "reports" / name / "report.html").read_text()
    for text in (" ".join(screen.replace("│", " ").split()), page):
        assert "23 jobs (1 failed), 42 tasks in 52 attempts (11 failed, 1 killed)" in text
        assert "75 MB spilled" in text and "PythonException" in text
    summary = json.loads((tmp_path / "reports" / name / "summary.json").read_text())
    assert summary["spark"]["spilled_bytes"] == 74_531_722
    assert summary["steps"] is None  # its queries share a name, but there is no loop


class Log:
    """An application with one executor. Times are in ms."""

    def __init__(self, slots=2):
        self.events, self.now, self._stages, self._attempts = [], 1_700_000_000_000, 0, 0
        self.add("ApplicationStart", {"Timestamp": self.now})
        executor = {"Executor ID": "1", "Executor Info": {"Total Cores": slots}}
        self.add("ExecutorAdded", {"Timestamp": self.now} | executor)

    def add(self, kind, fields):
        self.events.append({"Event": f"SparkListener{kind}"} | fields)

    def job(self, name, length=100, tasks=(["Success"],) * 2, cached=(), query=None, **stage):
        """One stage. Each task is a list of its attempts' ends, where `None` is never told."""
        number, self._stages = self._stages, self._stages + 1
        properties = {} if query is None else {"spark.sql.execution.id": str(query)}
        begun = {"Job ID": number, "Submission Time": self.now, "Properties": properties}
        self.add("JobStart", begun | {"Stage IDs": [number]})
        rdds = [{"RDD ID": rdd, "Storage Level": {"Use Memory": True}} for rdd in cached]
        info = {"Stage ID": number, "Stage Name": name, "RDD Info": rdds} | stage
        self.add("StageSubmitted", {"Stage Info": info})
        for index, ends in enumerate(tasks):
            for end in ends:
                self._attempt(number, index, length, end)
        self.now += length
        self.add("StageCompleted", {"Stage Info": info})
        self.add("JobEnd", {"Job ID": number, "Completion Time": self.now})
        self.now += 1

    def _attempt(self, stage, index, length, end):
        self._attempts += 1
        task = {"Task ID": self._attempts, "Index": index, "Executor ID": "1"}
        task["Launch Time"] = self.now
        self.add("TaskStart", {"Stage ID": stage, "Task Info": task})
        if end:
            ended = {"Task Info": task | {"Finish Time": self.now + length}}
            reason = {"Reason": end, "Description": "password hunter2"}
            self.add("TaskEnd", {"Stage ID": stage, "Task End Reason": reason} | ended)

    def summary(self, folder):
        self.add("ApplicationEnd", {"Timestamp": self.now})
        (folder / "log").write_text("".join(json.dumps(event) + "\n" for event in self.events))
        return summary_of(folder / "log")


ENDS = st.sampled_from(["Success", "FetchFailed", "ExceptionFailure", "TaskKilled", None])
TASKS = st.lists(st.lists(ENDS, min_size=1, max_size=3), min_size=1, max_size=3)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(TASKS, min_size=1, max_size=3))
def test_every_attempt_is_counted_once_by_how_it_ended(tmp_path_factory, jobs):
    log = Log()
    for tasks in jobs:
        log.job("count at a.py:1", tasks=tasks)
    summary = log.summary(tmp_path_factory.mktemp("log"))
    ends = [end for tasks in jobs for task in tasks for end in task]
    failures = {end: ends.count(end) for end in ("FetchFailed", "ExceptionFailure") if end in ends}
    others = ends.count("TaskKilled"), ends.count(None)
    tasks = sum(map(len, jobs))
    assert counts_of(summary) == (
        len(jobs),
        0,
        0,
        tasks,
        len(ends),
        sum(failures.values()),
        *others,
    )
    assert summary["spark"]["failures"] == failures
    assert "hunter2" not in json.dumps(summary)


def test_a_task_whose_end_was_dropped_does_not_outlast_its_stage(tmp_path):
    log = Log()
    log.job("count at a.py:1", tasks=[["Success"], [None]])
    log.job("count at a.py:2", 60_000)
    assert log.summary(tmp_path)["stages"][0]["end_s"] == 0.1


def test_a_stage_that_has_yet_to_start_its_other_tasks_has_not_too_few(tmp_path):
    kinds = []
    for planned in (1, 200):
        log = Log(slots=8)
        log.job("count at a.py:1", 5000, [["Success"]], **{"Number of Tasks": planned})
        kinds.append("too_few_tasks" in findings_of(log.summary(tmp_path)))
    assert kinds == [True, False]


def test_a_longer_loop_that_only_fills_caches_is_not_the_training(tmp_path):
    log = Log()
    for batch in range(20):
        log.job("count at a.py:1", 200, cached=[batch])
    for step in range(30):
        log.job("collect at a.py:9", 100, cached=[step % 20])
    assert log.summary(tmp_path)["steps"]["count"] == 30


def test_a_loop_that_caches_for_its_own_next_turn_is_training(tmp_path):
    log = Log()
    for step in range(10):
        log.job("count at a.py:1", cached=[step, step + 1])
    log.job("collect at a.py:9", cached=[10])
    assert log.summary(tmp_path)["steps"]["count"] == 10


def test_the_jobs_of_one_query_are_one_step(tmp_path):
    log = Log()
    for number in range(15):
        log.job("collect at a.py:1", query=number // 3)
    summary = log.summary(tmp_path)
    assert (summary["spark"]["jobs"], summary["steps"]["count"]) == (15, 5)


@pytest.mark.parametrize(("later_ms", "share"), [(0, 0), (500, 0.5)])
def test_loading_classes_for_the_first_tasks_is_not_serialization(tmp_path, later_ms, share):
    log = Log()
    for deserialize_ms in (900, later_ms):
        log.job("count at a.py:1", 1000)
        for event in log.events:
            if event["Event"].endswith("TaskEnd"):
                timers = {"Executor Deserialize Time": deserialize_ms}
                timers["Executor Run Time"] = 1000 - deserialize_ms
                event.setdefault("Task Metrics", timers)
    assert log.summary(tmp_path)["activities"]["serialization"] == pytest.approx(share, abs=0.01)

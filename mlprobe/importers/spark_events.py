"""Turns Spark's events into rows. Of its settings, only a few harmless ones are kept."""

import codecs
import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from mlprobe.importers import spark_queries, spark_settings
from mlprobe.importers.spark_calls import Call, call_of
from mlprobe.recording.masking.labels import (
    mask_action,
    mask_input_name,
    mask_operators,
    mask_place,
    mask_setting,
    mask_stage_name,
)
from mlprobe.recording.schema import SparkOutcome

_KIND = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"Event"\s*:\s*"([^"]*)"')
_SCOPE_NAME = re.compile(r'"name":"([^"]*)')
_CLASS_NAME = re.compile(r"[\w.$]{1,200}")
# In the call stack of a stage that one of MLlib's estimators started.
_FITTING = re.compile(r"org\.apache\.spark\.ml(lib)?\.[\w.$]*[.$](fit|train|run)")
# Spark holds neither of the last two against a task: another copy won, or the job was over.
_OUTCOMES = {
    "Success": SparkOutcome.SUCCEEDED,
    "TaskKilled": SparkOutcome.KILLED,
    "TaskCommitDenied": SparkOutcome.KILLED,
}
_LATEST_MS = 10**14
_ACRONYMS = {"id": "ID", "cpu": "CPU", "jvm": "JVM", "gc": "GC", "ids": "IDs", "rdd": "RDD"}


def kind_of(line: bytes) -> str | None:
    """Spark writes an event's kind first, so it can be told without parsing the line."""
    return kind[1].decode("latin-1") if (kind := _KIND.match(line)) else None


def _spark_key(name: str) -> str:
    return " ".join(_ACRONYMS.get(word, word.title()) for word in name.split("_"))


class _Record(msgspec.Struct, rename=_spark_key, gc=False, frozen=True):
    pass


class _ShuffleRead(_Record, frozen=True):
    fetch_wait_time: int = 0
    remote_bytes_read: int = 0
    local_bytes_read: int = 0


class _ShuffleWrite(_Record, frozen=True):
    shuffle_bytes_written: int = 0
    shuffle_write_time: int = 0


class _Input(_Record, frozen=True):
    bytes_read: int = 0


class _Metrics(_Record, frozen=True):
    executor_run_time: int = 0
    executor_cpu_time: int = -1  # Spark 2.1 and later
    executor_deserialize_time: int = 0
    executor_deserialize_cpu_time: int = 0
    jvm_gc_time: int = 0
    result_serialization_time: int = 0
    result_size: int = 0
    disk_bytes_spilled: int = 0
    shuffle_read_metrics: _ShuffleRead = _ShuffleRead()
    shuffle_write_metrics: _ShuffleWrite = _ShuffleWrite()
    input_metrics: _Input = _Input()


class _Task(_Record, frozen=True):
    task_id: int = -1
    index: int = -1
    speculative: bool = False
    launch_time: int = 0
    finish_time: int = 0
    executor_id: str = ""
    host: str = ""


class _EndReason(_Record, frozen=True):
    reason: str = "Success"
    class_name: str | None = None  # of an exception. Its message may hold the job's data


class _JobResult(_Record, frozen=True):
    result: str = "JobSucceeded"


class _Storage(_Record, frozen=True):
    use_disk: bool = False
    use_memory: bool = False


class _Rdd(_Record, frozen=True):
    rdd_id: int = -1
    scope: str = ""  # JSON
    storage_level: _Storage = _Storage()


class _Stage(_Record, frozen=True):
    stage_id: int
    stage_attempt_id: int = 0
    stage_name: str = ""
    details: str = ""
    number_of_tasks: int = msgspec.field(name="Number of Tasks", default=-1)
    submission_time: int = 0
    completion_time: int = 0
    rdd_info: tuple[_Rdd, ...] = ()
    accumulables: tuple[spark_queries.Accumulable, ...] = ()


class _Executor(_Record, frozen=True):
    host: str = ""
    total_cores: int = 0


class _Event(_Record, frozen=True):
    event: str
    timestamp: int = 0
    stage_id: int = 0
    stage_attempt_id: int = 0
    task_info: _Task | None = None
    task_end_reason: _EndReason | None = None
    task_metrics: _Metrics | None = None
    stage_info: _Stage | None = None
    executor_id: str = ""
    executor_info: _Executor | None = None
    spark_properties: msgspec.Raw = msgspec.Raw()
    rollover_number: int | None = None
    job_id: int = 0
    job_result: _JobResult = _JobResult()
    properties: msgspec.Raw = msgspec.Raw()
    submission_time: int = 0
    completion_time: int = 0
    stage_ids: list[int] = []


_decode = msgspec.json.Decoder(_Event).decode


def _task_of(event: _Event) -> _Task:
    if not event.task_info:
        raise ValueError("a task's event without its task")
    return event.task_info


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 18 else -1


@dataclass
class _RunningJob:
    start_ms: int
    last_stage: int
    query: int


@dataclass
class _RunningTask:
    start: _Event
    # Set once its stage, its executor or its part of the log has ended without it.
    last_seen_ms: int | None = None


class Application:
    """Feed it one application's lines and then `close` it. It calls `add(table, *row)`."""

    def __init__(
        self, serial: int, add: Callable[..., None], from_unix_us: Callable[[int], int] = int
    ) -> None:
        self.events = 0
        self.bad_lines = 0
        self.ended = False
        self.began = False
        self.rollover_numbers: list[int] = []  # Databricks counts a log's parts from 0
        # Spark numbers tasks as it starts them, so these show a gap between two parts.
        self.unstarted_tasks = 0
        self._last_task_id = -1
        self._now_ms = 0  # the latest time that the log has told
        self._parts = 0
        self._at_seam = False
        self._seam_ms = 0
        self._serial = serial
        self._add = add
        self._from_unix_us = from_unix_us
        self._task_cpus = 1
        self._settings: set[tuple[str, str]] = set()
        self._queries = spark_queries.Queries()
        self._query_of_stage: dict[int, int] = {}
        self._executors: dict[str, int] = {}
        self._stages: set[tuple[int, int]] = set()
        self._jobs: dict[int, _RunningJob] = {}
        self._tasks: dict[int, _RunningTask] = {}
        self._computed: set[int] = set()
        self._unread_caches: dict[int, int] = {}  # by RDD, when each was filled
        self._handlers = {
            "SparkListenerJobStart": self._job_started,
            "SparkListenerJobEnd": self._job_ended,
            "SparkListenerTaskStart": self._task_started,
            "SparkListenerTaskEnd": self._task_ended,
            "SparkListenerStageSubmitted": self._stage_changed,
            "SparkListenerStageCompleted": self._stage_changed,
            "SparkListenerExecutorAdded": self._executor_changed,
            "SparkListenerExecutorRemoved": self._executor_changed,
            "SparkListenerApplicationStart": self._milestone,
            "SparkListenerApplicationEnd": self._milestone,
            "SparkListenerEnvironmentUpdate": self._configured,
            "DBCEventLoggingListenerMetadata": self._rolled_over,
        }

    def begin_part(self) -> None:
        self._parts += 1
        self._seam_ms = self._now_ms
        self._at_seam = True

    def feed(self, line: bytes) -> None:
        kind = kind_of(line)
        if kind in (spark_queries.STARTED, spark_queries.REPLANNED):
            self.events += 1
            # Without a plan that is too deep to parse, its stages keep their figures.
            with contextlib.suppress(ValueError, RecursionError):
                self._queries.feed(line)
        elif kind is not None and kind not in self._handlers:
            self.events += 1  # these need not even be parsed
        elif line.strip():
            try:
                event = _decode(line.removeprefix(codecs.BOM_UTF8))
                if handler := self._handlers.get(event.event):
                    self._advance(event)
                    handler(event)
                self.events += 1
            except (ValueError, OverflowError, RecursionError):
                self.bad_lines += 1

    def close(self) -> None:
        """What has not ended is written as running, up to the last time at which it can have."""
        for task in self._tasks.values():
            self._add_task(task.start, task.last_seen_ms or self._now_ms, SparkOutcome.RUNNING)
        for job in self._jobs.values():
            self._add_job(job, self._now_ms, SparkOutcome.RUNNING)
        self._tasks.clear()
        self._jobs.clear()

    def _advance(self, event: _Event) -> None:
        times_ms = [event.timestamp, event.submission_time, event.completion_time]
        if task := event.task_info:
            times_ms += task.launch_time, task.finish_time
        if stage := event.stage_info:
            times_ms += stage.submission_time, stage.completion_time
        if (latest_ms := max(times_ms)) > _LATEST_MS:
            raise ValueError("a time that no clock reads")
        self._now_ms = max(self._now_ms, latest_ms)

    def _lose_sight(self, unix_ms: int, of: Callable[[_Event], bool]) -> None:
        """Spark drops events when its queue is full, so a task's end may never be told."""
        for task in self._tasks.values():
            if task.last_seen_ms is None and of(task.start):
                task.last_seen_ms = unix_ms

    def _us(self, unix_ms: int) -> int:
        return self._from_unix_us(unix_ms * 1000)

    def _configured(self, event: _Event) -> None:
        properties = spark_settings.read_properties(event.spark_properties)
        self._task_cpus = max(int(properties.get("spark.task.cpus", 1)), 1)
        self._add_settings(properties)

    def _add_settings(self, properties: dict[str, str]) -> None:
        for name, value in properties.items():
            if name in spark_settings.KEPT and (name, value) not in self._settings:
                self._settings.add((name, value))
                kept = mask_setting(spark_settings.as_json(value))
                self._add("spark_settings", self._serial, name, kept)

    def _rolled_over(self, event: _Event) -> None:
        if event.rollover_number is not None:
            self.rollover_numbers.append(event.rollover_number)

    def _task_started(self, event: _Event) -> None:
        task = _task_of(event)
        missed = task.task_id - self._last_task_id - 1
        if self._at_seam and missed > 0 and (self._parts > 1 or not self.began):
            self.unstarted_tasks += missed
            self._lose_sight(self._seam_ms, lambda _: True)
        self._last_task_id = task.task_id
        self._at_seam = False
        if task.launch_time > 0:
            self._tasks[task.task_id] = _RunningTask(event)

    def _milestone(self, event: _Event) -> None:
        self.ended = event.event.endswith("End")
        self.began |= not self.ended
        self._add("spark_applications", self._us(event.timestamp), self._serial, int(self.ended))

    def _executor_changed(self, event: _Event) -> None:
        info = event.executor_info or _Executor()
        if not event.executor_info:
            self._lose_sight(
                event.timestamp, lambda start: _task_of(start).executor_id == event.executor_id
            )
        self._executor(
            event.timestamp, event.executor_id, info.host, info.total_cores // self._task_cpus
        )

    def _executor(self, unix_ms: int, name: str, host: str, slots: int) -> None:
        serial = self._executors.setdefault(name, len(self._executors))
        self._add("spark_executors", self._us(unix_ms), self._serial, serial, name, host, slots)

    def _job_started(self, event: _Event) -> None:
        # They have what the session has set since the application began.
        properties = spark_settings.read_properties(event.properties)
        self._add_settings(properties)
        query = _number(properties.get(spark_settings.QUERY, ""))
        root = _number(properties.get(spark_settings.ROOT_QUERY, ""))
        query = root if root >= 0 else query
        self._query_of_stage |= dict.fromkeys(event.stage_ids, query)
        self._jobs[event.job_id] = _RunningJob(
            event.submission_time, max(event.stage_ids, default=-1), query
        )

    def _job_ended(self, event: _Event) -> None:
        job = self._jobs.pop(event.job_id, _RunningJob(0, -1, -1))
        succeeded = event.job_result.result == "JobSucceeded"
        outcome = SparkOutcome.SUCCEEDED if succeeded else SparkOutcome.FAILED
        self._add_job(job, event.completion_time or self._now_ms, outcome)

    def _add_job(self, job: _RunningJob, end_ms: int, outcome: SparkOutcome) -> None:
        # Spark 1.2 and older do not time jobs.
        span_us = max(end_ms - job.start_ms, 0) * 1000 if job.start_ms > 0 else -1
        row = self._serial, span_us, job.last_stage, int(outcome), job.query
        self._add("spark_jobs", self._us(end_ms), *row)

    def _stage_changed(self, event: _Event) -> None:
        if not (stage := event.stage_info):
            return
        key = stage.stage_id, stage.stage_attempt_id
        if event.event.endswith("Completed"):
            self._lose_sight(
                self._now_ms, lambda start: (start.stage_id, start.stage_attempt_id) == key
            )
            self._add_plan(stage)
        if key in self._stages:
            return
        self._stages.add(key)
        rdds = {rdd.rdd_id: rdd.storage_level for rdd in stage.rdd_info}
        cached = [rdd for rdd, level in rdds.items() if level.use_disk or level.use_memory]
        again = not cached and not self._computed.isdisjoint(rdds)
        for rdd in cached:
            if filled_ms := self._unread_caches.pop(rdd, None):
                self._add("spark_caches", self._us(self._now_ms), (self._now_ms - filled_ms) * 1000)
            elif rdd not in self._computed:
                self._unread_caches[rdd] = self._now_ms
        self._computed.update(rdds)
        # A name that the user gave may be a whole query, with its literals.
        name = mask_stage_name(stage.stage_name)
        query = self._query_of_stage.get(stage.stage_id, -1)
        # A query's stages are started by other threads, or are made of RDDs from earlier calls.
        call = self._queries.calls.get(query, Call())
        if not call.action:
            call = call_of(stage.stage_name, stage.details)
        fits = call.fits or bool(_FITTING.search(stage.details))
        row = name, int(again), stage.number_of_tasks, int(fits)
        called = mask_action(call.action), mask_place(call.place), query
        self._add("spark_stages", self._serial, *key, *row, *called)

    def _add_plan(self, stage: _Stage) -> None:
        rdds = sorted(stage.rdd_info, key=lambda rdd: rdd.rdd_id)
        scopes = [found[1] for rdd in rdds if (found := _SCOPE_NAME.search(rdd.scope))]
        plan = self._queries.plan(stage.accumulables, scopes)
        self._add(
            "spark_plans",
            self._us(self._now_ms),
            self._serial,
            stage.stage_id,
            stage.stage_attempt_id,
            mask_operators(plan.operators),
            plan.input,
            mask_input_name(plan.input_name),
            plan.scan_ms,
        )

    def _task_ended(self, event: _Event) -> None:
        end, task = event.task_end_reason or _EndReason(), _task_of(event)
        # When an executor is lost, Spark ends its finished tasks again, as they must rerun.
        if end.reason == "Resubmitted":
            return
        if task.launch_time <= 0:
            raise ValueError("a task without a start")
        self._tasks.pop(task.task_id, None)
        outcome = _OUTCOMES.get(end.reason, SparkOutcome.FAILED)
        self._add_task(event, task.finish_time, outcome)
        cause = end.class_name or end.reason
        if outcome is SparkOutcome.FAILED and _CLASS_NAME.fullmatch(cause):
            self._add("spark_failures", self._us(self._now_ms), cause)

    def _add_task(self, event: _Event, end_ms: int, outcome: SparkOutcome) -> None:
        task = _task_of(event)
        if task.executor_id not in self._executors:  # Spark 1.2 and older do not announce them
            self._executor(task.launch_time, task.executor_id, task.host, -1)
        metrics = event.task_metrics or _Metrics(executor_cpu_time=0)
        read, written = metrics.shuffle_read_metrics, metrics.shuffle_write_metrics
        self._add(
            "spark_tasks",
            self._serial,
            event.stage_id,
            event.stage_attempt_id,
            self._executors[task.executor_id],
            self._us(task.launch_time),
            self._us(max(end_ms, task.launch_time)),
            metrics.executor_run_time,
            metrics.executor_cpu_time,
            metrics.jvm_gc_time,
            metrics.executor_deserialize_time,
            metrics.executor_deserialize_cpu_time,
            metrics.result_serialization_time,
            read.fetch_wait_time,
            written.shuffle_write_time,
            read.local_bytes_read,
            read.remote_bytes_read,
            written.shuffle_bytes_written,
            metrics.input_metrics.bytes_read,
            metrics.result_size,
            metrics.disk_bytes_spilled,
            task.index,
            int(outcome),
            int(task.speculative),
        )

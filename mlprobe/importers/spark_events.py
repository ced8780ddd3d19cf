"""Turns Spark's events into rows. Settings, which can hold credentials, are never kept."""

import codecs
import re
from collections.abc import Callable

import msgspec

from mlprobe.recording.masking.labels import mask_stage_name

_KIND = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"Event"\s*:\s*"([^"]*)"')
_TASK_ID = re.compile(rb'"Task ID"\s*:\s*(\d{1,18})')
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
    launch_time: int
    finish_time: int = 0
    executor_id: str = ""
    host: str = ""


class _EndReason(_Record, frozen=True):
    reason: str = ""


class _Storage(_Record, frozen=True):
    use_disk: bool = False
    use_memory: bool = False


class _Rdd(_Record, frozen=True):
    rdd_id: int = -1
    storage_level: _Storage = _Storage()


class _Stage(_Record, frozen=True):
    stage_id: int
    stage_attempt_id: int = 0
    stage_name: str = ""
    rdd_info: tuple[_Rdd, ...] = ()


class _Executor(_Record, frozen=True):
    host: str = ""
    total_cores: int = 0


class _Settings(msgspec.Struct):
    """The few that matter to us. The decoder skips the others unread."""

    task_cpus: str = msgspec.field(name="spark.task.cpus", default="1")
    log_enabled: str = msgspec.field(name="spark.eventLog.enabled", default="")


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
    spark_properties: _Settings | None = None
    rollover_number: int | None = None
    job_id: int = 0
    submission_time: int = 0
    completion_time: int = 0
    stage_ids: list[int] = []


_decode = msgspec.json.Decoder(_Event).decode


class Application:
    """Feed it one application's lines, and it calls `add(table, *row)`."""

    def __init__(
        self, serial: int, add: Callable[..., None], from_unix_us: Callable[[int], int] = int
    ) -> None:
        self.events = 0
        self.bad_lines = 0
        self.ended = False
        self.log_enabled = ""
        self.began = False
        self.rollover_numbers: list[int] = []  # Databricks counts a log's parts from 0
        # Spark numbers tasks as it starts them, so these show a gap between two parts.
        self.unstarted_tasks = 0
        self._last_start = b""
        self._parts = 0
        self._at_seam = False
        self._serial = serial
        self._add = add
        self._from_unix_us = from_unix_us
        self._task_cpus = 1
        self._executors: dict[str, int] = {}
        self._stages: set[tuple[int, int]] = set()
        self._jobs: dict[int, tuple[int, int]] = {}  # those that run: their start and last stage
        self._computed: set[int] = set()
        self._handlers = {
            "SparkListenerJobStart": self._job_started,
            "SparkListenerJobEnd": self._job_ended,
            "SparkListenerTaskEnd": self._task_ended,
            "SparkListenerStageSubmitted": self._stage_named,
            "SparkListenerStageCompleted": self._stage_named,
            "SparkListenerExecutorAdded": self._executor_changed,
            "SparkListenerExecutorRemoved": self._executor_changed,
            "SparkListenerApplicationStart": self._milestone,
            "SparkListenerApplicationEnd": self._milestone,
            "SparkListenerEnvironmentUpdate": self._configured,
            "DBCEventLoggingListenerMetadata": self._rolled_over,
        }

    def begin_part(self) -> None:
        self._parts += 1
        self._at_seam = True

    def feed(self, line: bytes) -> None:
        # Most of a log's bytes are in events that need not even be parsed.
        if (kind := kind_of(line)) is not None and kind not in self._handlers:
            self.events += 1
            if kind == "SparkListenerTaskStart":
                self._task_started(line)
        elif line.strip():
            try:
                event = _decode(line.removeprefix(codecs.BOM_UTF8))
                if handler := self._handlers.get(event.event):
                    handler(event)
                self.events += 1
            except (ValueError, OverflowError, RecursionError):
                self.bad_lines += 1

    def _us(self, unix_ms: int) -> int:
        return self._from_unix_us(unix_ms * 1000)

    def _configured(self, event: _Event) -> None:
        if settings := event.spark_properties:
            self.log_enabled = settings.log_enabled
            self._task_cpus = max(int(settings.task_cpus), 1)

    def _rolled_over(self, event: _Event) -> None:
        if event.rollover_number is not None:
            self.rollover_numbers.append(event.rollover_number)

    def _task_started(self, line: bytes) -> None:
        if self._at_seam and (self._parts > 1 or not self.began):
            last, this = (_TASK_ID.search(text) for text in (self._last_start, line))
            if this:
                self.unstarted_tasks += max(int(this[1]) - (int(last[1]) + 1 if last else 0), 0)
        self._last_start, self._at_seam = line, False

    def _milestone(self, event: _Event) -> None:
        self.ended = event.event.endswith("End")
        self.began |= not self.ended
        self._add("spark_applications", self._us(event.timestamp), self._serial, int(self.ended))

    def _executor_changed(self, event: _Event) -> None:
        info = event.executor_info or _Executor()
        self._executor(
            event.timestamp, event.executor_id, info.host, info.total_cores // self._task_cpus
        )

    def _executor(self, unix_ms: int, name: str, host: str, slots: int) -> None:
        serial = self._executors.setdefault(name, len(self._executors))
        self._add("spark_executors", self._us(unix_ms), self._serial, serial, name, host, slots)

    def _job_started(self, event: _Event) -> None:
        if event.submission_time > 0 and event.stage_ids:
            self._jobs[event.job_id] = self._us(event.submission_time), max(event.stage_ids)

    def _job_ended(self, event: _Event) -> None:
        if (job := self._jobs.pop(event.job_id, None)) and event.completion_time > 0:
            end_us = self._us(event.completion_time)
            self._add("spark_jobs", end_us, self._serial, max(end_us - job[0], 0), job[1])

    def _stage_named(self, event: _Event) -> None:
        stage = event.stage_info
        if stage and (key := (stage.stage_id, stage.stage_attempt_id)) not in self._stages:
            self._stages.add(key)
            # A name that the user gave may be a whole query, with its literals.
            name = mask_stage_name(stage.stage_name)
            rdds = {rdd.rdd_id: rdd.storage_level for rdd in stage.rdd_info}
            cached = any(level.use_disk or level.use_memory for level in rdds.values())
            again = not cached and not self._computed.isdisjoint(rdds)
            self._computed.update(rdds)
            self._add("spark_stages", self._serial, *key, name, int(again))

    def _task_ended(self, event: _Event) -> None:
        # When an executor is lost, Spark ends its finished tasks again, as they must rerun.
        if event.task_end_reason and event.task_end_reason.reason == "Resubmitted":
            return
        if not (task := event.task_info) or task.launch_time <= 0:
            raise ValueError("a task without a start")
        if task.executor_id not in self._executors:  # Spark 1.2 and older do not announce them
            self._executor(task.launch_time, task.executor_id, task.host, -1)
        m = event.task_metrics or _Metrics(executor_cpu_time=0)
        read, written = m.shuffle_read_metrics, m.shuffle_write_metrics
        self._add(
            "spark_tasks",
            *(
                self._serial,
                event.stage_id,
                event.stage_attempt_id,
                self._executors[task.executor_id],
            ),
            *(self._us(task.launch_time), self._us(max(task.finish_time, task.launch_time))),
            *(m.executor_run_time, m.executor_cpu_time, m.jvm_gc_time, m.executor_deserialize_time),
            *(m.executor_deserialize_cpu_time, m.result_serialization_time, read.fetch_wait_time),
            *(written.shuffle_write_time, read.local_bytes_read, read.remote_bytes_read),
            *(written.shuffle_bytes_written, m.input_metrics.bytes_read, m.result_size),
            m.disk_bytes_spilled,
        )

"""summary.json, as types. Its keys are a contract: docs/summary.md lists them.

A default stands for "not measured". summary_migrations.py reads the files of earlier releases.
"""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
import pandas as pd

from mlprobe.analyzers.vocabulary import (
    Activity,
    Bottleneck,
    Confidence,
    Effect,
    Resource,
    Role,
    Section,
    TracePart,
)

if TYPE_CHECKING:
    from mlprobe.analyzers.platforms.trial import Candidate

FORMAT = 1
DUMPS = "collective_dumps"  # the sensor that stands for them
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e10)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1.001)]
_Key = TypeVar("_Key", Activity, Bottleneck, Resource, Section, TracePart)
_Row = TypeVar("_Row", bound="Record")


def shares(seconds: Mapping[_Key, float], axis: type[_Key]) -> dict[_Key, float]:
    """Rounded fractions that still sum to 1. With no time at all, everything is unknown."""
    seconds = {key: time for key, time in seconds.items() if time > 0} or {list(axis)[-1]: 1}
    total = sum(seconds.values())
    rounded = {key: round(float(seconds.get(key, 0) / total), 4) for key in axis}
    largest = max(rounded, key=rounded.__getitem__)
    rounded[largest] = round(rounded[largest] + 1 - sum(rounded.values()), 4)
    return rounded


class Record(msgspec.Struct, frozen=True):
    def as_dict(self) -> dict[str, Any]:
        """As JSON has it. NumPy's numbers become Python's."""
        return dict(msgspec.to_builtins(self, enc_hook=lambda number: number.item()))


class Training(Record, frozen=True):
    start_s: Seconds | None = None
    end_s: Seconds | None = None
    paused_s: Seconds = 0.0  # between those two, while its ranks were being restarted


class Verdict(Record, frozen=True):
    bottleneck: Bottleneck
    activity: Activity = Activity.UNKNOWN
    resource: Resource = Resource.UNKNOWN
    reason: str | None = None
    confidence: Confidence = Confidence.LOW
    node: str | None = None
    pid: int | None = None
    headline: str = ""
    evidence: list[str] = []
    doubts: list[str] = []
    advice: str | None = None
    share: Share | None = None  # the headline's figure, which is `causes[bottleneck]`
    bridge: str | None = None  # how that divides into the workers' own time and their waits
    # Of the advice. All but `at` are `None` where it has no remedy.
    remedy: str | None = None
    effect: Effect | None = None
    change: str | None = None  # the code to paste
    at: str | None = None  # the user's line, as file:line
    finding: int | None = None  # the place in `findings` of the one that it is for


class Phase(Record, frozen=True):
    start_s: float
    end_s: float
    bottleneck: Bottleneck
    headline: str


class Stall(Record, frozen=True):
    start_s: float
    duration_s: float
    node: str
    pid: int
    at: str | None


class SlowStep(Record, frozen=True):
    index: int  # from 0, among the steps that were counted
    start_s: float
    duration_s: float
    section: str | None = None
    node: str | None = None
    rank: int | None = None
    at: str | None = None  # the user's line, as file:line


class Steps(Record, frozen=True, kw_only=True):
    """Of one worker: each figure is the median over the workers."""

    unit: str
    count: int
    per_s: float
    median_s: float
    p95_s: float | None  # unless steps were too fast to time one by one
    first_tenth_s: float
    last_tenth_s: float
    slowest: list[SlowStep] = []
    at: str | None = None  # the loop's own line, as file:line
    # The loop's position at the last look, and its length, where the loop says.
    done: int | None = None
    total: int | None = None
    samples_per_s: float | None = None  # of all workers together
    passes_per_step: float | None = None  # backward passes, if they feed one optimizer
    samples_per_pass: float | None = None  # the micro-batch
    bytes_per_step: int | None = None  # sent to and received from the job's other processes
    activities_ms: dict[Activity, float] = {}
    resources_ms: dict[Resource, float] = {}

    @property
    def left_s(self) -> float | None:
        """Until the loop ends, at this pace."""
        if self.done is None or not self.total or not self.per_s or self.done > self.total:
            return None
        return (self.total - self.done) / self.per_s


class Line(Record, frozen=True):
    file: str
    line: int
    function: str
    source: str
    share: float


class ModuleRow(Record, frozen=True, kw_only=True):
    """Its shares leave out those of the modules inside it."""

    name: str  # as in `named_modules`, where the outermost has an empty one
    kind: str = msgspec.field(name="class")
    model: str  # the class of the outermost module
    forward_share: float
    backward_share: float
    # Of its first input.
    shape: list[int] | None
    dtype: str | None

    @property
    def share(self) -> float:
        return self.forward_share + self.backward_share


class OperatorRow(Record, frozen=True, kw_only=True):
    name: str
    section: Section
    module: str | None
    share: float
    model: str | None = None
    # Of its most usual call.
    shapes: list[list[int] | None] | None = None
    dtypes: list[str | None] | None = None
    device: str | None = None
    autocast: str | None = None
    grad: bool | None = None
    # Where most of its time was seen, if `perf_event_open` is allowed.
    symbol: str | None = None
    library: str | None = None


class SettingRow(Record, frozen=True):
    owner: str
    name: str
    value: bool | int | float | str | None
    # The user's variable that holds the owner, and the line that assigns it.
    variable: str | None = None
    file: str | None = None
    line: int | None = None


class Arithmetic(Record, frozen=True):
    """Matrix multiplications and convolutions, as shares of the workers' time."""

    share: float
    other_share: float
    flops_per_s: float | None  # of one worker, while they have a core


class MemoryUse(Record, frozen=True):
    peak_bytes: int
    limit_bytes: int
    growth_bytes_per_s: int | None  # in the later half of training
    full_in_s: float | None  # after training's end, unless the growth levels off


class OomKill(Record, frozen=True):
    at_s: float
    pid: int | None
    grew_pid: int | None = None
    grew_from_bytes: int | None = None
    grew_to_bytes: int | None = None


class NodeMemory(MemoryUse, frozen=True, kw_only=True):
    node: str
    limit_of: str = "machine"  # or "cgroup"
    peak_used_bytes: int = 0  # by everything under the limit
    shared_once: bool = True
    oom_kill: OomKill | None = None


class GpuRow(Record, frozen=True, kw_only=True):
    """Means over training, of the whole GPU or MIG instance. Only the peak is of the whole run."""

    node: str
    index: int
    mig_index: int | None = None
    name: str
    pids: list[int] = []
    known_by: str | None = None
    busy: Share | None = None
    other_pids: list[int] = []
    others_busy: Share | None = None  # a part of `busy`
    sm_active: Share | None = None
    tensor_active: Share | None = None
    dram_active: Share | None = None
    pcie_sent_bytes_per_s: int | None = None
    pcie_received_bytes_per_s: int | None = None
    nvlink_sent_bytes_per_s: int | None = None
    nvlink_received_bytes_per_s: int | None = None
    peak_bytes: int | None = None
    total_bytes: int | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    throttled: Share | None = None
    throttled_by: list[str] = []


class ProcessRow(Record, frozen=True, kw_only=True):
    node: str | None
    pid: int | None = None
    command: list[str] = []
    role: Role
    role_evidence: list[str] = []
    rank: int | None = None
    slots: int | None = None
    cpu_s: float | None = None
    memory: MemoryUse | None = None
    activities: dict[Activity, float] = {}
    resources: dict[Resource, float] = {}


class Flow(Record, frozen=True):
    node: str | None
    pid: int | None
    local: str
    remote: str
    sent_bytes: int
    received_bytes: int
    kind: str | None = None
    protocol: str = "tcp"


class Messages(Record, frozen=True):
    protocol: str
    up_to_bytes: int
    count: int
    bytes: int


class Packets(Record, frozen=True):
    count: int
    dropped: int | None
    messages: list[Messages]


class Stage(Record, frozen=True):
    id: int
    attempt: int
    run_s: float
    cpu_s: float | None
    gc_s: float
    deserialize_s: float
    shuffle_read_bytes: int
    shuffle_write_bytes: int
    name: str | None = None
    tasks: int | None = None
    start_s: float | None = None
    end_s: float | None = None
    # These count attempts at its tasks, as Spark's own pages do.
    attempts: int | None = None
    failed_tasks: int | None = None
    killed_tasks: int | None = None
    running_tasks: int | None = None
    speculative_tasks: int | None = None
    spilled_bytes: int | None = None
    operators: list[str] | None = None  # in the order in which rows pass through them
    longest_task_s: float | None = None

    @property
    def elapsed_s(self) -> float | None:
        return None if self.start_s is None or self.end_s is None else self.end_s - self.start_s


class SparkAction(Record, frozen=True):
    """All the work of one of the user's calls, however often it was made."""

    name: str
    jobs: int | None
    stages: int
    tasks: int
    elapsed_s: float  # for which any of its stages ran


class SparkTotals(Record, frozen=True, kw_only=True):
    """Of the whole run. The figures of tasks are sums over its stages."""

    jobs: int | None
    failed_jobs: int | None
    running_jobs: int | None
    tasks: int | None
    attempts: int | None
    failed_tasks: int | None
    killed_tasks: int | None
    running_tasks: int | None
    speculative_tasks: int | None
    spilled_bytes: int | None
    failures: dict[str, int]  # failed attempts by their cause, the most common first
    actions: list[SparkAction] | None = None  # the longest first


class WhatIf(Record, frozen=True):
    change: str
    factor: int | float | None
    label: str = ""
    wall_s: float | None = None
    low_s: float | None = None
    high_s: float | None = None
    saved_share: float | None = None
    reason: str | None = None
    remedy: str | None = None  # if a finding suggests it


class LastStack(Record, frozen=True):
    node: str | None  # a dump has neither this nor the pid
    pid: int | None
    at: str
    stack: list[str]
    rank: int | None = None


class FindingRow(Record, frozen=True):
    kind: str
    node: str | None
    cost_s: float | None
    message: str
    fix: str | None
    saved_share: float | None = None
    stacks: list[LastStack] = []
    remedy: str | None = None
    effect: Effect | None = None
    change: str | None = None
    at: str | None = None
    ranks: list[int] = []  # those at fault


class Sensor(Record, frozen=True):
    node: str | None
    name: str
    state: str
    reason: str | None = None


class ClockOffset(Record, frozen=True):
    node: str
    ahead_s: float
    error_s: float | None  # `None` if no flow ties the node to the others


class GpuTime(Record, frozen=True, kw_only=True):
    """From a GPU's first event to its last."""

    rank: int | None
    device: int | None = None
    span_s: float
    compute_s: float
    communication_s: float
    exposed_communication_s: float  # with no compute kernel beside it
    idle_s: float
    copy_s: float | None = None


class TracedRank(Record, frozen=True):
    rank: int | None
    node: str | None
    pid: int | None
    device: int | None
    start_s: float
    end_s: float
    traced_s: float  # less than from start to end, where a schedule repeats
    ahead_s: float  # its clock, as the ends of its collectives show it
    parts: dict[TracePart, Share]
    caused_wait_s: float | None  # what the others lost together while it came last


class Costliest(Record, frozen=True):
    name: str
    count: int
    total_s: float
    share: float


class Collectives(Record, frozen=True):
    """Of one operation, summed over the ranks."""

    operation: str
    group_size: int | None
    count: int
    mean_bytes: int | None
    total_s: float
    # Of those that were found on several ranks.
    transfer_s: float | None
    wait_s: float | None
    late_rank: int | None


class Traced(Record, frozen=True):
    world_size: int | None
    late_rank: int | None
    parts: dict[TracePart, Share]
    ranks: list[TracedRank]
    kernels: list[Costliest]
    operators: list[Costliest]
    collectives: list[Collectives]


class Summary(Record, frozen=True, kw_only=True):
    format: int = FORMAT
    exit_code: int | None = None
    restarts: int = 0  # of its ranks by their launcher, after a failure
    complete: bool
    started_at: str | None = None
    wall_s: Seconds | None
    training: Training = Training()
    workers: int | None = None
    verdict: Verdict
    phases: list[Phase] = []
    stalls: list[Stall] = []
    causes: dict[Bottleneck, Share] | None = None
    activities: dict[Activity, Share] = msgspec.field(default_factory=lambda: shares({}, Activity))
    resources: dict[Resource, Share] = msgspec.field(default_factory=lambda: shares({}, Resource))
    steps: Steps | None = None
    steps_reason: str | None = None  # why `steps` is null
    sections: dict[Section, Share] | None = None
    sections_seen: Share = 1.0  # the share of the workers' time that `sections` divides
    lines: list[Line] = []
    lines_reason: str | None = None  # why `lines` is empty, though stacks were taken
    modules: list[ModuleRow] | None = None
    operators: list[OperatorRow] | None = None
    arithmetic: Arithmetic | None = None
    settings: list[SettingRow] | None = None
    memory: list[NodeMemory] = []
    gpus: list[GpuRow] = []
    serialization_within: dict[Activity, float] | None = None
    overlap: float | None = None
    processes: list[ProcessRow] = []
    flows: list[Flow] = []
    packets: Packets | None = None
    stages: list[Stage] = []
    spark: SparkTotals | None = None
    what_if: list[WhatIf] = []
    findings: list[FindingRow] = []
    sensors: list[Sensor] = []
    clocks: list[ClockOffset] = []
    gpu_time: list[GpuTime] = []
    trace: Traced | None = None

    @property
    def started_unix_s(self) -> float | None:
        return datetime.fromisoformat(self.started_at).timestamp() if self.started_at else None

    @property
    def training_s(self) -> float | None:
        start_s, end_s = self.training.start_s, self.training.end_s
        if start_s is None or end_s is None:
            return None
        return end_s - start_s - self.training.paused_s

    @property
    def sections_of_training(self) -> dict[str, float]:
        """As shares of all the workers' time, of which the part without stacks is `unknown`."""
        seen = {
            str(key): share * self.sections_seen for key, share in (self.sections or {}).items()
        }
        return seen | {"unknown": 1 - self.sections_seen}

    @property
    def memory_worst_first(self) -> list[NodeMemory]:
        """By a kill, then by how soon it is full, then by how full it was."""
        return sorted(
            self.memory,
            key=lambda node: (
                not node.oom_kill,
                math.inf if node.full_in_s is None else node.full_in_s,
                -node.peak_used_bytes / max(node.limit_bytes, 1),
            ),
        )

    @property
    def is_trace(self) -> bool:
        """Whether profiler traces are all there is."""
        return bool(self.trace) and all(process.cpu_s is None for process in self.processes)

    @property
    def is_dump(self) -> bool:
        """Whether dumps of PyTorch's Flight Recorder are all there is."""
        return any(sensor.name == DUMPS for sensor in self.sensors)

    @property
    def is_capture(self) -> bool:
        """Whether packets are all there is."""
        return bool(self.packets) and not self.processes


class Analysis(msgspec.Struct, frozen=True):
    """All that the views are given."""

    summary: Summary
    command: list[str]
    tables: dict[str, pd.DataFrame]
    # What the reader should know about the inputs, such as runs that were left out.
    notes: list[str] = []
    sources: list[str] = []  # the names of imported files
    to_try: "list[Candidate]" = []  # the remedies that `mlprobe try` can apply


def timestamp(unix_time: float) -> str:
    moment = datetime.fromtimestamp(unix_time, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """Rows as JSON would have them: what is missing is `None`."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def rows_as(row: type[_Row], table: pd.DataFrame) -> list[_Row]:
    return [row(**cells) for cells in records(table[list(row.__struct_fields__)])]


def unread(reason: str) -> list[Sensor]:
    """The sensors that an imported file lacks."""
    names = ("threads", "flows", "python_stacks", "jvm_stacks")
    return [Sensor(None, name, "off", reason) for name in names]

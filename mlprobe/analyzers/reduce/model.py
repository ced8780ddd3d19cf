"""What was measured on one node. A series has seconds for each bin, unless its name has a unit."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlprobe.analyzers.grid import Series
from mlprobe.analyzers.platforms.jvm import Group
from mlprobe.analyzers.platforms.rules import Tag
from mlprobe.analyzers.reduce.contents import Contents
from mlprobe.analyzers.reduce.gpus import Use
from mlprobe.analyzers.reduce.inner_loops import Loop
from mlprobe.analyzers.reduce.memory import Memory
from mlprobe.analyzers.reduce.settings import Setting
from mlprobe.analyzers.reduce.stacks import Label, Stack
from mlprobe.analyzers.reduce.step_series import StepSeries
from mlprobe.analyzers.summary import Sensor
from mlprobe.analyzers.vocabulary import Role, Section, TracePart
from mlprobe.recording.header import Header


class State(IntEnum):
    """What the kernel showed of a process's training thread, and of all around it."""

    RUNNING = 0
    QUEUED = 1
    ASLEEP = 2  # on a timer
    DISK = 3
    REMOTE_FILE = 4
    WAITING = 5  # blocked, with nothing more to be seen
    PIPE = 6  # blocked on a pipe, a terminal or a Unix socket
    WIRE = 7  # blocked, with bytes on their way
    INBOUND = 8  # blocked, with bytes just in; the sender's record says if more were coming
    TRANSPORT = 9  # blocked, while its own threads moved its traffic
    HELPED = 10  # blocked, while other threads surely worked
    POOL = 11  # blocked, while native threads ran, which may have been spinning
    WIRE_AND_POOL = 12
    INBOUND_AND_POOL = 13


class Pause(NamedTuple):
    """A stretch in which a process neither ran nor had bytes on the way."""

    start_s: float
    end_s: float
    stack: Stack | None


@dataclass(frozen=True)
class Kernel:
    """What the scheduler and TCP showed."""

    alive: Series
    states: NDArray[np.float64]  # by bin and `State`
    cpu: Series
    queue: Series
    others_cpu: Series  # of all threads but the one that trains
    others_queue: Series
    pool_cpu: Series  # the same, without the threads that move its traffic
    outbound: Series
    arriving: Series
    only_arriving: Series
    collecting: Series  # garbage, by Python's own flag
    stopped: Series  # by a signal or a debugger


@dataclass(frozen=True)
class Code:
    """What the stacks showed: of the training thread, unless it says otherwise."""

    labels: dict[Label, Series]
    sections: dict[Section, Series]
    starting: Series
    stepping: Series
    lost: Series  # for which the sampler lost or cut the stack
    samples: pd.DataFrame  # `start_s`, `span_s`, and `stack`, a key of `stacks`
    rounds: Series | None = None  # a count of the times that its Python stacks were read
    stacks: dict[int, Stack] = field(default_factory=dict)
    # How often each label was seen with each `State`, where both were read at one instant.
    paired: dict[Label, NDArray[np.float64]] = field(default_factory=dict)
    # Seconds for which any thread's stack had each role or tag.
    hints: Counter[Role | Tag] = field(default_factory=Counter)
    # The CPU time of its other Python threads, by the function that each is most often in.
    helpers_s: Counter[str] = field(default_factory=Counter)
    helpers_serializing_s: float = 0.0
    pauses: list[Pause] = field(default_factory=list)

    def time(self, wanted: Callable[[Label], bool]) -> Series:
        chosen = (seconds for label, seconds in self.labels.items() if wanted(label))
        return sum(chosen, np.zeros_like(self.starting))

    def stack_seconds(self, start_s: float = 0, end_s: float = np.inf) -> list[tuple[Stack, float]]:
        starts_s, limits = self.samples.start_s.to_numpy(), (start_s, max(start_s, end_s))
        inside_s = (starts_s + self.samples.span_s.to_numpy()).clip(*limits) - starts_s.clip(
            *limits
        )
        codes, serials = pd.factorize(self.samples["stack"].to_numpy())
        pairs = zip(serials.tolist(), np.bincount(codes, inside_s).tolist(), strict=True)
        return [(self.stacks[serial], seconds) for serial, seconds in pairs if seconds > 0]

    def episodes(self, section: Section) -> NDArray[np.float64]:
        """How long each unbroken stay in a section lasted."""
        return self.stays(lambda stack: stack.section is section)

    def stays(self, wanted: Callable[[Stack], bool]) -> NDArray[np.float64]:
        """How long each unbroken run of such stacks lasted."""
        samples = self.samples.sort_values("start_s")
        inside = np.array([wanted(self.stacks[n]) for n in samples["stack"]], bool)
        numbers = np.cumsum(np.diff(inside, prepend=False) & inside)[inside] - 1
        return np.bincount(numbers, samples.span_s.to_numpy()[inside]).astype(float)

    def stacks_at(self, times_s: list[float]) -> list[Stack | None]:
        """For each time, the stack of the last sample that had begun by then."""
        starts_s, firsts = np.unique(self.samples.start_s.to_numpy(), return_index=True)
        serials = self.samples["stack"].to_numpy()[firsts]
        begun = np.searchsorted(starts_s, times_s, side="right").tolist()
        return [self.stacks[serials[count - 1]] if count else None for count in begun]


@dataclass(frozen=True)
class ThreadGroup:
    """Summed over some of a JVM's threads."""

    run: Series
    queue: Series
    disk: Series
    mix: dict[Label, Series]  # weights, by which its CPU time divides
    stacks: list[int] = field(default_factory=list)  # the serial numbers of those it was seen in


@dataclass(frozen=True)
class Holdings:
    libraries: frozenset[str] = frozenset()
    pipes_read: frozenset[int] = frozenset()
    stdin_pipe: int = 0
    stdout_pipe: int = 0
    other_sockets: bool = False
    cores: int = 0  # that it may run on
    gpu_use: Use | None = None
    gpu_busy: Series | None = None  # a share of each bin
    rdma: Series | None = None  # for which its node's busiest port was in use

    @property
    def gpu(self) -> bool:
        return self.gpu_use is not None


@dataclass(frozen=True, eq=False)
class ProcessLifetime:
    """Any process, however brief. A Spark log's stand-in for its processes has pid 0."""

    node: str
    pid: int
    command: list[str]
    variables: dict[str, str]
    start_s: float
    end_s: float
    cpu_s: float
    peak_rss_bytes: int

    @property
    def name(self) -> str:
        return f"pid {self.pid} on {self.node}" if self.pid else "the application"


@dataclass(frozen=True, eq=False)
class Process(ProcessLifetime):
    """One that lived long enough to have series. Its training thread stands for it."""

    kernel: Kernel
    code: Code
    jvm: dict[Group, ThreadGroup]
    holdings: Holdings
    brief_children_cpu: Series
    settings: tuple[Setting, ...] = ()

    @property
    def alive(self) -> Series:
        return self.kernel.alive

    @property
    def cpu(self) -> Series:
        return self.kernel.cpu + self.brief_children_cpu


@dataclass(frozen=True, kw_only=True)
class TraceFacts:
    """What profiler traces show, and fail to show, beside their costs."""

    parts: dict[TracePart, float]
    complete: bool
    steps: int
    ranks: int
    missing_ranks: int
    misses_gpu: bool  # the job uses GPUs whose events are not there
    machine_has_gpus: bool
    on_one_host: bool
    clocks_apart_s: float
    mixes_groups: bool  # of several process groups, it does not say which a collective is of
    waits_once: bool  # one collective has most of the waiting
    loads_in_loop: bool  # its DataLoader has no workers
    has_cuda_graphs: bool
    has_half_kernels: bool
    lacks_bfloat16: bool


@dataclass(frozen=True)
class Machine:
    ticks: Series  # a count
    cpu: Series
    throttled: Series
    quota_cores: float | None = None
    # The cores that the job was given and kept to, if not all, and their use by any program.
    allotted: frozenset[int] = frozenset()
    allotted_cpu: Series | None = None
    rdma: Series | None = None
    rdma_sent_bytes: Series | None = None
    logged_slots: Series | None = None  # of all executors, where a Spark log is all there is
    trace: TraceFacts | None = None  # where profiler traces are all there is


@dataclass(frozen=True, eq=False)
class Node:
    header: Header
    closed: bool
    exit_code: int | None
    machine: Machine
    lives: list[ProcessLifetime]
    parents: dict[ProcessLifetime, ProcessLifetime]
    flows: pd.DataFrame
    flow_bins: pd.DataFrame
    links: pd.DataFrame
    tasks: pd.DataFrame  # from Spark's event log
    jobs: pd.DataFrame  # likewise
    task_failures: list[str]  # likewise: the cause of each
    steps: dict[ProcessLifetime, StepSeries | str]  # or why a process that had loops has none
    packets: dict[str, pd.DataFrame]  # the packet sensor's tables, if it was on
    sensors: list[Sensor]
    cost_cpu_s: float | None
    memory: Memory[ProcessLifetime] | None = None
    contents: Contents = field(default_factory=Contents)
    loop_turns: dict[Loop, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.header.node

    @property
    def host(self) -> str:
        """The same for nodes on one machine."""
        return self.header.machine or self.name

    @property
    def core_set(self) -> tuple[str, frozenset[int]]:
        """The same for nodes that were given the same cores."""
        return self.host, self.machine.allotted

    @property
    def cores(self) -> int:
        """That the job may use here."""
        return len(self.machine.allotted) or self.header.cores

    @property
    def busy(self) -> Series:
        """The use of those cores, by any program."""
        return self.machine.cpu if self.machine.allotted_cpu is None else self.machine.allotted_cpu

    @property
    def processes(self) -> list[Process]:
        return [life for life in self.lives if isinstance(life, Process)]

"""The compact series that `reduce` makes of a node, and that the later steps fill in."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlprobe.analyzers.grid import Series
from mlprobe.analyzers.stacks import Label, Stack
from mlprobe.recording.header import Header
from mlprobe.recording.ranks import MPI_RANK_VARIABLES, RANK_VARIABLES


class State(IntEnum):
    """What the kernel showed of a process's leading thread, and of all around it."""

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


class Wait(IntEnum):
    """What one thread's state and kernel wait channel mean."""

    GONE = 0
    RUNNING = 1
    STOPPED = 2
    REMOTE_FILE = 3
    DISK = 4
    TIMER = 5
    PIPE = 6
    LOCK = 7
    OTHER = 8


class Cell(NamedTuple):
    activity: str
    enclosing: str
    resource: str


class Lull(NamedTuple):
    """A stretch in which a process neither ran nor had bytes on the way."""

    start_s: float
    end_s: float
    stack: Stack | None


@dataclass
class ThreadGroup:
    """Seconds in each bin, summed over some of a JVM's threads."""

    run: Series
    queue: Series
    disk: Series
    mix: dict[Label, Series] = field(default_factory=dict)  # parts of its CPU time


@dataclass(eq=False)
class Process:
    node: str
    pid: int
    command: list[str]
    variables: dict[str, str]
    start_s: float
    end_s: float
    cpu_s: float = 0.0
    peak_rss_bytes: int = 0
    parent: "Process | None" = None
    children: "list[Process]" = field(default_factory=list)

    # What it held.
    libraries: set[str] = field(default_factory=set)
    pipes_read: set[int] = field(default_factory=set)
    stdin_pipe: int = 0
    stdout_pipe: int = 0
    listening: set[str] = field(default_factory=set)
    other_sockets: bool = False
    holds_gpu: bool = False
    allowed_cores: int = 0

    # Seconds in each bin. A process that lived for under two bins has none of these.
    states: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, len(State))))
    labels: dict[Label, Series] = field(default_factory=dict)
    phases: dict[str, Series] = field(default_factory=dict)
    series: dict[str, Series] = field(default_factory=dict)
    # The leading thread's samples: `start_s`, `span_s`, and `stack`, an index into `stacks`.
    samples: pd.DataFrame = field(default_factory=pd.DataFrame)
    stacks: list[Stack] = field(default_factory=list)
    # Seconds for which any thread's stack had each role or tag.
    hints: Counter[str] = field(default_factory=Counter)
    helper_serialization: float = 0.0  # the part of its other Python threads' work
    busiest_helper: str = ""  # the function that the busiest of them is most often in
    jvm: dict[str, ThreadGroup] = field(default_factory=dict)
    lulls: list[Lull] = field(default_factory=list)  # the longest
    lull_time: Counter[int] = field(default_factory=Counter)  # by the log2 of their length

    # Filled in by the later steps.
    slots: int = 1  # the workers that it stands for: a Spark executor's task slots
    part_of: "Process | None" = None  # a Python worker's executor
    ready: int = 0  # the bin at which its own start-up is over
    peers: "Counter[Process]" = field(default_factory=Counter)  # bytes both ways, by peer
    # Bytes both ways, by whether the other end opened the connection.
    moved_by_accepted: Counter[bool] = field(default_factory=Counter)
    role: str = "other"
    cells: dict[Cell, Series] = field(default_factory=dict)
    # How the time under each label divided into activities during training.
    label_activities: defaultdict[Label, Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )

    @property
    def brief(self) -> bool:
        return not len(self.states)

    @property
    def alive(self) -> Series:
        return self.series["alive"]

    @property
    def name(self) -> str:
        return f"pid {self.pid} on {self.node}"

    @property
    def rank(self) -> int | None:
        """As the nearest launcher gave it. Workers that all inherit one rank have none."""
        process: Process | None = self
        while process:
            parent = process.parent
            given = [name for name in RANK_VARIABLES if process.variables.get(name, "").isdecimal()]
            for name in given:
                if not parent or parent.variables.get(name) != process.variables[name]:
                    return int(process.variables[name])
            if not given or not parent:
                break
            for sibling in parent.children:
                if sibling is not process and sibling.role == process.role == "worker":
                    name = given[0]
                    if sibling.variables.get(name) != process.variables[name]:
                        return int(process.variables[name])  # it only happens to be the parent's
                    if sibling.start_s < process.end_s and process.start_s < sibling.end_s:
                        return None
            process = parent
        return None

    @property
    def is_mpi_rank(self) -> bool:
        """Its peers may be reached through shared memory, and leave no other trace."""
        return "mpi" in self.libraries and any(
            name in self.variables for name in MPI_RANK_VARIABLES
        )

    def descendants(self) -> "list[Process]":
        found = self.children[:]
        for process in found:
            found += process.children
        return found

    def time(self, wanted: Callable[[Cell], bool]) -> Series:
        """Seconds in each bin spent in the wanted cells."""
        chosen = (seconds for cell, seconds in self.cells.items() if wanted(cell))
        return sum(chosen, np.zeros_like(self.alive))

    def label_time(self, wanted: Callable[[Label], bool]) -> Series:
        chosen = (seconds for label, seconds in self.labels.items() if wanted(label))
        return sum(chosen, np.zeros_like(self.alive))


@dataclass
class Node:
    """One agent's recording, reduced."""

    header: Header
    closed: bool
    exit_code: int | None
    processes: list[Process]
    flows: pd.DataFrame
    flow_bins: pd.DataFrame
    series: dict[str, Series]
    sensors: pd.DataFrame
    links: pd.DataFrame
    quota_cores: float | None
    cost_cpu_s: float | None
    tasks: pd.DataFrame  # from Spark's event log

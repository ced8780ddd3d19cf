"""The job's processes: found through forks, execs, new sessions and dead parents."""

import contextlib
import os
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from mlprobe.agents.budget import Budget
from mlprobe.agents.kernel import linux
from mlprobe.agents.launchers import launcher_variables
from mlprobe.agents.scopes import Scope
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.recording.masking.commands import MOST_READ
from mlprobe.recording.writer import Writer

_US_PER_CLOCK_TICK = 1_000_000 // os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_TICKS_PER_SCAN = 5
# A short job has no time to lose, so at first every tick looks for new processes.
_EAGER_US = 5_000_000
_OPENMP = {"gomp", "iomp", "omp"}
# A team that keeps this share of the cores busy has a thread on each. The rest is its serial work.
_FULL_TEAM = 0.8


class Stat(NamedTuple):
    """The parts of /proc/PID/stat that we use."""

    name: str
    state: str
    parent_pid: int
    cpu_us: int
    children_cpu_us: int
    threads: int
    born: int
    rss_bytes: int
    stack_address: int
    page_faults: int


def parse_stat(content: bytes) -> Stat:
    # The name may hold spaces and brackets of its own.
    head, _, tail = content.rpartition(b") ")
    fields = tail.split()
    return Stat(
        name=os.fsdecode(head.partition(b"(")[2]),
        state=fields[0].decode(),
        parent_pid=int(fields[1]),
        cpu_us=(int(fields[11]) + int(fields[12])) * _US_PER_CLOCK_TICK,
        children_cpu_us=(int(fields[13]) + int(fields[14])) * _US_PER_CLOCK_TICK,
        threads=int(fields[17]),
        born=int(fields[19]),
        rss_bytes=int(fields[21]) * _PAGE_BYTES,
        stack_address=int(fields[25]),
        page_faults=int(fields[7]),
    )


def read_stat(pid: int) -> Stat | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return parse_stat(file.read(1024))
    except (OSError, IndexError):
        return None


@dataclass(eq=False)
class Process:
    serial: int
    pid: int
    parent: int
    stat: Stat
    # When it was found or last called exec. Other sensors start afresh when this changes.
    image_us: int = 0
    # A Unix time by which its program, or the one that it forked from, had not read any code.
    began_at: float = 0.0
    command: list[str] = field(default_factory=list)
    executable: str = ""
    libraries: list[str] = field(default_factory=list)
    shared_pages: list[int] = field(default_factory=list)
    cores_used: float = 0.0
    alive: bool = True
    surveyed_cpu_us: int = 0
    # Its counters when it was found, if it had been running unrecorded.
    before: Stat | None = None


class Tree(Sensor):
    name = "processes"

    def __init__(self, writer: Writer, scope: Scope, budget: Budget) -> None:
        super().__init__(writer)
        self.processes: dict[int, Process] = {}
        self.scope = scope
        self._budget = budget
        self._strangers = set(scope.own_pids)
        self._looked_us = 0
        self._began = linux.since_boot_s() * 1e6 // _US_PER_CLOCK_TICK
        self.most_cpu_us = 0  # of any one process, while it was recorded
        self.ended_cpu_us = 0  # of all that have ended
        self._cores = len(os.sched_getaffinity(0))
        self._serials = 0
        self._ticks = 0
        self._refreshed_at = 0.0
        self._surveyed_us = 0
        self._last_pid = b""
        self._proc_is_ours = os.path.realpath("/proc/self") == f"/proc/{os.getpid()}"
        self._load = os.open("/proc/loadavg", os.O_RDONLY)

    @property
    def job_alive(self) -> bool:
        return self.scope.job_pid in self.processes

    def start(self) -> None:
        if not self._proc_is_ours:
            raise Unavailable(
                "/proc belongs to another pid namespace, so the job's processes cannot be found."
                " Mount its own, as with `unshare --mount-proc`, or put `mlprobe run` outside."
            )

    def tick(self, t_us: int) -> None:
        if self._ticks % _TICKS_PER_SCAN == 0:
            self.discover(t_us)
            self.refresh(t_us)
        elif t_us < _EAGER_US:
            self.discover(t_us)
        self._ticks += 1

    def survey(self, t_us: int) -> None:
        if self.scope.second_look_us and t_us - self._looked_us >= self.scope.second_look_us:
            self._strangers, self._last_pid, self._looked_us = set(self.scope.own_pids), b"", t_us
        self.discover(t_us)
        self.refresh(t_us)
        for process in self.processes.values():
            used_us = process.stat.cpu_us - process.surveyed_cpu_us
            process.cores_used = used_us / max(t_us - self._surveyed_us, 1)
            process.surveyed_cpu_us = process.stat.cpu_us
            self._record_usage(t_us, process)
        self._budget.job_cores = sum(process.cores_used for process in self.processes.values())
        self._budget.team_fills_the_cores = any(map(self._is_full_team, self.processes.values()))
        self._surveyed_us = t_us

    def _is_full_team(self, process: Process) -> bool:
        fills = self._cores > 1 and process.cores_used >= _FULL_TEAM * self._cores
        return fills and not _OPENMP.isdisjoint(process.libraries)

    def finish(self, t_us: int) -> None:
        self.survey(t_us)
        if shortfall := self.scope.shortfall():
            self.report("partial", shortfall)

    def discover(self, t_us: int) -> None:
        """Adopt new descendants. This costs nothing unless the kernel has handed out a pid."""
        if not self._proc_is_ours:  # the job's pid there is a stranger's
            return
        last_pid = os.pread(self._load, 128, 0).split()[-1]
        if last_pid == self._last_pid and last_pid != b"0":  # sandboxed kernels always say 0
            return
        self._last_pid = last_pid
        present = set(psutil.pids())
        self._strangers &= present
        unseen = present - self._strangers - self.processes.keys()
        stats = [(stat, pid) for pid in unseen if (stat := read_stat(pid))]
        for stat, pid in sorted(stats, key=lambda found: (found[0].born, found[1])):
            parent = self.processes.get(stat.parent_pid)
            admitted = not _has_ended(stat) and (
                bool(parent) or self.scope.admits(pid, stat.parent_pid, stat.born)
            )
            if admitted is None:
                self._last_pid = b""  # so that it is looked at again
            elif admitted:
                process = Process(self._serials, pid, parent.serial if parent else -1, stat)
                if self.scope.joins_late and stat.born < self._began:
                    process.before, process.surveyed_cpu_us = stat, stat.cpu_us
                process.began_at = _began_at(stat, parent)
                self._serials += 1
                self.processes[pid] = process
                self._describe(t_us, process, self._born_us(t_us, stat))
            else:
                self._strangers.add(pid)

    def refresh(self, t_us: int) -> None:
        now = time.time()
        for process in list(self.processes.values()):
            before, stat = process.stat, read_stat(process.pid)
            if stat and stat.born == before.born:
                process.stat = stat
                if not _has_ended(stat):
                    # An exec moves the stack, and usually changes the name too.
                    moved = stat.stack_address not in (before.stack_address, 0)
                    if moved:
                        process.began_at = max(process.began_at, self._refreshed_at)
                    if moved or stat.name != before.name or not process.command:
                        self._describe(t_us, process, t_us)
                    continue
            process.alive = False
            self.ended_cpu_us += process.stat.cpu_us
            del self.processes[process.pid]
            self._strangers.add(process.pid)  # it may linger as a zombie
            self._record_usage(t_us, process)
            self.writer.add("exits", t_us, process.serial)
        self._refreshed_at = now

    def _born_us(self, t_us: int, stat: Stat) -> int:
        """Later processes are found within moments, but the first began while the agent loaded."""
        if self._ticks or self.scope.joins_late:
            return t_us
        age_us = linux.since_boot_s() * 1e6 - stat.born * _US_PER_CLOCK_TICK
        return min(max(int(self.writer.now_us() - age_us), 0), t_us)

    def _describe(self, t_us: int, process: Process, since_us: int) -> None:
        variables = {}
        with contextlib.suppress(psutil.Error, OSError):
            source = psutil.Process(process.pid)
            process.command = source.cmdline()[: MOST_READ + 1]
            process.executable = source.exe()
            variables = launcher_variables(source.environ())
        process.command = process.command or [process.stat.name]
        process.image_us = t_us
        self.delivered()
        self.writer.add(
            "processes",
            *(since_us, process.serial, process.parent, process.pid),
            *(process.command, process.executable, variables),
        )

    def _record_usage(self, t_us: int, process: Process) -> None:
        read_bytes = written_bytes = -1
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{process.pid}/io") as file:
            words = file.read().split()
            read_bytes, written_bytes = int(words[9]), int(words[11])
        stat = process.stat
        cpu_us, children_cpu_us = stat.cpu_us, stat.children_cpu_us
        if before := process.before:
            cpu_us -= before.cpu_us
            children_cpu_us -= before.children_cpu_us
        self.most_cpu_us = max(self.most_cpu_us, cpu_us)
        self.writer.add(
            "usage",
            *(t_us, process.serial, cpu_us, children_cpu_us, stat.rss_bytes),
            *(read_bytes, written_bytes),
        )


def _began_at(stat: Stat, parent: Process | None) -> float:
    if parent and parent.stat.stack_address == stat.stack_address != 0:  # a fork without an exec
        return parent.began_at
    return time.time() - linux.since_boot_s() + stat.born * _US_PER_CLOCK_TICK / 1e6


def _has_ended(stat: Stat) -> bool:
    # A process whose first thread has exited reads as a zombie while its other threads run.
    return stat.state in "ZX" and stat.threads <= 1

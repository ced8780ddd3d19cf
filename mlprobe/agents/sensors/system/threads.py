"""CPU time, run-queue wait and state of every thread, from /proc."""

import contextlib
import errno
import math
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from mlprobe.agents.budget import Budget
from mlprobe.agents.sensors.sensor import Sensor
from mlprobe.agents.sensors.system import syscalls
from mlprobe.agents.sensors.system.tree import Process, Tree, parse_stat
from mlprobe.recording.writer import Writer

# A thread that has not run for this long is read only every few ticks. Its counters are totals,
# so nothing is lost but the exact moment at which it woke.
_DORMANT_US = 3_000_000
_DORMANT_STRIDE = 8
# So are the threads beyond this many of the busiest, unless they use this much CPU.
_CROWD, _BUSY_CORES = 24, 0.02
# Of all those, a tick reads this many at most, in turns.
_MOST_TURNS = 12
# When a process uses this much CPU that no thread has shown, they are all read, but not too often.
_UNEXPLAINED_CORES, _SWEEP_GAP_US_PER_THREAD = 0.2, 30_000
# One costly moment lowers the rate briefly, which costs a long run nothing.
_FEW_TICKS_HZ, _FEW_TICKS_US = 1.5, 10_000_000
_GONE = ("X", "")
# What `wchan` always says on many x86 kernels before 5.16. gVisor has no such file.
_NO_CHANNEL = "0"
# Any kernel leaves a few waits unnamed, such as those that have only just begun.
_MOST_BLIND_WAITS = 10
# With this much CPU time, a process cannot have come and gone between two ticks.
_VISIBLE_CPU_US = 1_000_000


@dataclass(eq=False, slots=True)
class _Thread:
    serial: int
    process: Process
    tid: int
    read_us: int
    active_us: int
    name: str = ""
    counters: bytes = b""
    run_us: int = 0
    queue_us: int = 0
    wait: tuple[str, str] = ("", "")
    channel: str = ""
    surveyed_run_us: int = 0
    files: dict[str, int] = field(default_factory=dict)

    def read(self, name: str) -> bytes:
        # Holding the file open makes a reading several times cheaper.
        if (fd := self.files.get(name)) is None:
            path = f"/proc/{self.process.pid}/task/{self.tid}/{name}"
            fd = self.files[name] = os.open(path, os.O_RDONLY)
        return os.pread(fd, 1024, 0)

    def read_optional(self, name: str) -> bytes:
        """Empty if the kernel has no such file, or keeps it from us."""
        try:
            return self.read(name)
        except (FileNotFoundError, PermissionError):
            return b""


class Threads(Sensor):
    name = "threads"

    def __init__(self, writer: Writer, tree: Tree, budget: Budget) -> None:
        super().__init__(writer)
        self._budget = budget
        # Each thread is in one of these: read at every tick, or waiting for its turn.
        self._watched: dict[_Thread, None] = {}
        self._waiting: dict[_Thread, None] = {}
        self._swept: list[_Thread] = []
        self._sweeps: dict[Process, tuple[int, int]] = {}
        self._surveyed_us = self._ample_us = self._woke_unwatched = 0
        self._tree = tree
        self._live: dict[Process, dict[int, _Thread]] = {}
        self._serials: dict[Process, dict[int, int]] = {}
        self._count = 0
        self._waits: dict[tuple[str, str], int] = {}
        self._ticked_us = 0
        self._has_schedstat = True
        # The threads that this tick found to have run or changed, and when each was read before.
        self.stirred: defaultdict[Process, dict[int, int]] = defaultdict(dict)
        self._has_channels = self._saw_cpu = False
        self._blind_waits = 0

    def start(self) -> None:
        try:
            with open("/proc/self/schedstat") as file:
                self._has_schedstat = file.read().split() != ["0", "0", "0"]
        except OSError:
            self._has_schedstat = False
        if not self._has_schedstat:
            self.report(
                "partial",
                "This kernel has no /proc/PID/schedstat, so waiting for a core is estimated."
                " A kernel with CONFIG_SCHED_INFO has it.",
            )

    def serials(self, process: Process) -> dict[int, int]:
        """Serial numbers by thread id. The mapping stays current, and keeps ended threads."""
        return self._serials.setdefault(process, {})

    def run_us(self, process: Process, tids: Iterable[int]) -> list[tuple[int, int]]:
        """The CPU time so far of those of these threads that are alive."""
        threads = self._live.get(process, {})
        return [(tid, threads[tid].run_us) for tid in tids if tid in threads]

    def run_us_of_named(self, process: Process, prefix: str) -> int:
        threads = self._live.get(process, {}).values()
        return sum(thread.run_us for thread in threads if thread.name.startswith(prefix))

    def tick(self, t_us: int) -> None:
        self.stirred.clear()
        for process in self._tree.processes.values():
            if len(self._live.get(process, ())) != process.stat.threads:
                self._list(t_us, process)
        for process in [process for process in self._live if not process.alive]:
            for thread in list(self._live[process].values()):
                self._drop(t_us, thread)
            del self._live[process]
            self._serials.pop(process, None)
            self._sweeps.pop(process, None)
        for thread in list(self._watched):
            if not self._sample(t_us, thread):
                self._drop(t_us, thread)
        turns = min(math.ceil(len(self._waiting) / _DORMANT_STRIDE), _MOST_TURNS)
        for thread in [*islice(self._waiting, turns), *self._swept]:
            self._take_turn(t_us, thread)
        self._swept = []
        self._ticked_us = t_us

    def _take_turn(self, t_us: int, thread: _Thread) -> None:
        if thread not in self._waiting or thread.read_us == t_us:
            return
        since_us, run_us = thread.read_us, thread.run_us
        if not self._sample(t_us, thread):
            self._drop(t_us, thread)
            return
        del self._waiting[thread]
        busy = thread.run_us - run_us > _BUSY_CORES * (t_us - since_us)
        wakes = thread.active_us == t_us and (busy or len(self._watched) < _CROWD)
        (self._watched if wakes else self._waiting)[thread] = None
        self._woke_unwatched += thread.active_us == t_us and not wakes

    def survey(self, t_us: int) -> None:
        least_us = _BUSY_CORES * (t_us - self._surveyed_us)
        ranked = sorted(self._watched, key=lambda thread: thread.surveyed_run_us - thread.run_us)
        for place, thread in enumerate(ranked):
            used_us, thread.surveyed_run_us = thread.run_us - thread.surveyed_run_us, thread.run_us
            dormant = t_us - thread.active_us > _DORMANT_US
            minor = place >= _CROWD and used_us < least_us
            if (dormant or minor) and thread.tid != thread.process.pid:
                self._waiting[thread] = self._watched.pop(thread)
            if used_us:
                self._rename(t_us, thread)
        for process, threads in self._live.items():
            if len(threads) > _MOST_TURNS:
                self._sweep_if_unexplained(t_us, process)
        if self._woke_unwatched >= _MOST_TURNS:
            self.report_lowered("threads that use little CPU were read less often")
        self._surveyed_us, self._woke_unwatched = t_us, 0
        if self._budget.tick_hz >= _FEW_TICKS_HZ:
            self._ample_us = t_us
        elif t_us - self._ample_us > _FEW_TICKS_US:
            self.report_lowered(
                f"the job was at times sampled under {_FEW_TICKS_HZ} times a second"
            )

    def _sweep_if_unexplained(self, t_us: int, process: Process) -> None:
        """A thread whose turn is far off has set to work, if the others do not explain the CPU."""
        threads = self._live[process].values()
        unexplained_us = process.stat.cpu_us - sum(thread.run_us for thread in threads)
        before_us, due_us = self._sweeps.get(process, (unexplained_us, 0))
        grew = unexplained_us - before_us > _UNEXPLAINED_CORES * (t_us - self._surveyed_us)
        if grew and t_us >= due_us:
            self._swept += threads
            due_us = t_us + len(threads) * _SWEEP_GAP_US_PER_THREAD
        self._sweeps[process] = (unexplained_us, due_us)

    def shortfall(self) -> str | None:
        if self._tree.most_cpu_us > _VISIBLE_CPU_US and not self._saw_cpu:
            return (
                "The job used CPU, but /proc/PID/task showed none of it, so its time is not placed."
                " Run mlprobe as the job's user, outside any sandbox."
            )
        if self._blind_waits > _MOST_BLIND_WAITS and not self._has_channels:
            return (
                "This kernel does not say what a thread waits for, so sleeps, pipes and locks look"
                " alike, and any uninterruptible wait counts as disk. Linux 5.16 and later do."
            )
        return None

    def _list(self, t_us: int, process: Process) -> None:
        ran_unrecorded = process.before and process not in self._live
        threads = self._live.setdefault(process, {})
        try:
            tids = {int(name) for name in os.listdir(f"/proc/{process.pid}/task")}
        except OSError:
            return
        for tid in threads.keys() - tids:
            self._drop(t_us, threads[tid])
        for tid in sorted(tids - threads.keys()):
            threads[tid] = thread = _Thread(self._count, process, tid, self._ticked_us, t_us)
            self._watched[thread] = None
            self.serials(process)[tid] = thread.serial
            self._count += 1
            if ran_unrecorded:
                with contextlib.suppress(OSError):
                    times_ns = self._counters(thread).split()[:2]
                    thread.run_us, thread.queue_us = (int(ns) // 1000 for ns in times_ns)
            self._rename(t_us, thread)

    def _rename(self, t_us: int, thread: _Thread) -> None:
        try:
            name = os.fsdecode(thread.read("comm").rstrip(b"\n")) or "?"
        except OSError:
            name = thread.name or "?"
        if name != thread.name:
            thread.name = name
            self.writer.add("threads", t_us, thread.serial, thread.process.serial, thread.tid, name)

    def _sample(self, t_us: int, thread: _Thread) -> bool:
        """Record what changed. Return whether the thread is still there."""
        span_us, thread.read_us = t_us - thread.read_us, t_us
        try:
            counters = self._counters(thread)
            ran = counters != thread.counters
            # A thread that was just woken shows nothing in its counters until it gets a core.
            if not ran and t_us - thread.active_us > _DORMANT_US and thread.wait[0] == "S":
                return True
            wait = self._state(thread)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                self.report("partial", "Some threads were left out. Raise `ulimit -Hn`.")
                return True
            return False
        if ran or wait != thread.wait:
            run_us, queue_us = (int(ns) // 1000 for ns in counters.split()[:2])
            self.writer.add(
                "thread_samples",
                *(t_us, thread.serial, span_us, run_us - thread.run_us),
                *(queue_us - thread.queue_us, self._wait_serial(wait)),
            )
            self._saw_cpu |= run_us > 0
            thread.counters, thread.run_us, thread.queue_us = counters, run_us, queue_us
            thread.wait, thread.active_us = wait, t_us
            self.stirred[thread.process][thread.tid] = t_us - span_us
            self.delivered()
        return True

    def _counters(self, thread: _Thread) -> bytes:
        if self._has_schedstat:
            return thread.read("schedstat")
        return b"%d 0" % (parse_stat(thread.read("stat")).cpu_us * 1000)

    def _state(self, thread: _Thread) -> tuple[str, str]:
        channel = thread.read_optional("wchan").decode() or _NO_CHANNEL
        if channel == thread.wait[1]:
            return thread.wait
        stat = thread.read("stat")
        state = chr(stat[stat.rindex(b")") + 2])
        if state == "R":
            return ("R", "")
        if channel != _NO_CHANNEL:
            thread.channel, self._has_channels = channel, True
        # A thread that has named a channel before is a sleeper that is still on the run queue.
        elif not thread.channel:
            if syscall := thread.read_optional("syscall"):
                return (state, syscalls.channel_of(thread.process.pid, state, syscall))
            self._blind_waits += state in "SD"
        return (state, thread.channel)

    def _wait_serial(self, wait: tuple[str, str]) -> int:
        if wait not in self._waits:
            self._waits[wait] = len(self._waits)
            self.writer.add("waits", self._waits[wait], *wait)
        return self._waits[wait]

    def _drop(self, t_us: int, thread: _Thread) -> None:
        del self._live[thread.process][thread.tid]
        del (self._watched if thread in self._watched else self._waiting)[thread]
        for fd in thread.files.values():
            os.close(fd)
        self.stirred[thread.process][thread.tid] = self._ticked_us
        self.writer.add("thread_samples", t_us, thread.serial, 0, 0, 0, self._wait_serial(_GONE))

"""CPU time, run-queue wait and state of every thread, from /proc."""

import errno
import os
from dataclasses import dataclass, field

from mlprobe.agents.sensors.sensor import Sensor
from mlprobe.agents.sensors.tree import Process, Tree, parse_stat
from mlprobe.recording.writer import Writer

# A thread that has not run for this long is read only every few ticks. Its counters are totals,
# so nothing is lost but the exact moment at which it woke.
_DORMANT_US = 3_000_000
_DORMANT_STRIDE = 8
_GONE = ("X", "")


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
    files: dict[str, int] = field(default_factory=dict)

    def read(self, name: str) -> bytes:
        # Holding the file open makes a reading several times cheaper.
        if (fd := self.files.get(name)) is None:
            path = f"/proc/{self.process.pid}/task/{self.tid}/{name}"
            fd = self.files[name] = os.open(path, os.O_RDONLY)
        return os.pread(fd, 1024, 0)


class Threads(Sensor):
    name = "threads"

    def __init__(self, writer: Writer, tree: Tree) -> None:
        super().__init__(writer)
        self._tree = tree
        self._live: dict[Process, dict[int, _Thread]] = {}
        self._serials: dict[Process, dict[int, int]] = {}
        self._count = 0
        self._waits: dict[tuple[str, str], int] = {}
        self._ticks = 0
        self._ticked_us = 0
        self._has_schedstat = True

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

    def tick(self, t_us: int) -> None:
        self._ticks += 1
        for process in self._tree.processes.values():
            if len(self._live.get(process, ())) != process.stat.threads:
                self._list(t_us, process)
        for process, threads in list(self._live.items()):
            for thread in list(threads.values()):
                dormant = t_us - thread.active_us > _DORMANT_US and thread.tid != process.pid
                if process.alive and dormant and (self._ticks + thread.serial) % _DORMANT_STRIDE:
                    continue
                if not (process.alive and self._sample(t_us, thread)):
                    self._drop(t_us, threads.pop(thread.tid))
            if not process.alive:
                del self._live[process]
                self._serials.pop(process, None)
        self._ticked_us = t_us

    def survey(self, t_us: int) -> None:
        for threads in self._live.values():
            for thread in threads.values():
                if t_us - thread.active_us < _DORMANT_US:
                    self._rename(t_us, thread)

    def _list(self, t_us: int, process: Process) -> None:
        threads = self._live.setdefault(process, {})
        try:
            tids = {int(name) for name in os.listdir(f"/proc/{process.pid}/task")}
        except OSError:
            return
        for tid in sorted(tids - threads.keys()):
            threads[tid] = thread = _Thread(self._count, process, tid, self._ticked_us, t_us)
            self.serials(process)[tid] = thread.serial
            self._count += 1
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
            if self._has_schedstat:
                counters = thread.read("schedstat")
            else:
                counters = b"%d 0" % (parse_stat(thread.read("stat")).cpu_us * 1000)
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
            thread.counters, thread.run_us, thread.queue_us = counters, run_us, queue_us
            thread.wait, thread.active_us = wait, t_us
        return True

    @staticmethod
    def _state(thread: _Thread) -> tuple[str, str]:
        channel = thread.read("wchan").decode()
        if channel == thread.wait[1]:
            return thread.wait
        stat = thread.read("stat")
        state = chr(stat[stat.rindex(b")") + 2])
        if state == "R":
            return ("R", "")
        # The kernel says "0" for a sleeper that it has not yet taken off the run queue.
        if channel != "0":
            thread.channel = channel
        return (state, thread.channel)

    def _wait_serial(self, wait: tuple[str, str]) -> int:
        if wait not in self._waits:
            self._waits[wait] = len(self._waits)
            self.writer.add("waits", self._waits[wait], *wait)
        return self._waits[wait]

    def _drop(self, t_us: int, thread: _Thread) -> None:
        for fd in thread.files.values():
            os.close(fd)
        self.writer.add("thread_samples", t_us, thread.serial, 0, 0, 0, self._wait_serial(_GONE))

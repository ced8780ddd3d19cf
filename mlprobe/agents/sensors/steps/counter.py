"""The sensor. It records where each loop and counter stood; the analysis says which is the step."""

import heapq
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter

from mlprobe.agents import yama
from mlprobe.agents.sensors.cpython.interpreter import TORN, Interpreter, UnknownLayout
from mlprobe.agents.sensors.cpython.loops import (
    MOST_LOOPS,
    UNKNOWN,
    LoopReader,
    OnlyLoads,
    Progress,
    Site,
)
from mlprobe.agents.sensors.python_stacks import runs_python
from mlprobe.agents.sensors.sensor import Sensor
from mlprobe.agents.sensors.stack_table import StackTable
from mlprobe.agents.sensors.steps.backward import BackwardCounters
from mlprobe.agents.sensors.steps.thinning import Thinner
from mlprobe.agents.sensors.thread_ids import ThreadIds
from mlprobe.agents.sensors.threads import Threads
from mlprobe.agents.sensors.tree import Process, Tree
from mlprobe.recording.marks import MAGIC, MARKS
from mlprobe.recording.writer import Writer

_MIN_AGE_US = 100_000
_TEND_US = 125_000
_MOST_PROCESSES = 64
# A look that took longer was interrupted, so neither its time nor its parts can be trusted.
_LONGEST_LOOK_US = 1500
# The gap between looks grows with the age of the newest loop, as a long one needs less precision.
_SHORTEST_GAP_US, _GAP_AGE_PART, _LONGEST_GAP_US = 15_000, 0.004, 100_000
# A thread whose loops have not changed for this long is looked at only so often.
_STILL_US, _STILL_GAP_US = 30_000_000, 250_000
# In a tick, so many threads are looked at besides each process's first. Between ticks, in all.
_MOST_OTHERS, _MOST_GLANCES = 4, 8
# The CPU that a tick may spend on the search for PyTorch's counter.
_SEARCH_S = 0.03
_MOST_PAGES = 256
_MOST_SITES = 4096
_NO_LOOPS = (None,) * (2 * MOST_LOOPS)
# A loop's number, the times that it began again, its position and its length.
_Row = tuple[int, int, int, int]


@dataclass(eq=False, slots=True)
class _Thread:
    state: int
    thinner: Thinner
    moved_us: int
    looked_us: int = 0
    rows: list[_Row] = field(default_factory=list)
    laps: dict[int, tuple[int, int]] = field(default_factory=dict)  # and the last position

    def is_still(self, t_us: int) -> bool:
        return t_us - self.moved_us >= _STILL_US

    def gap_us(self, t_us: int) -> float:
        return _STILL_GAP_US if self.is_still(t_us) else _gap_us(self.thinner.age_us(t_us))


@dataclass(eq=False)
class _Target:
    process: Process
    image_us: int
    ids: ThreadIds
    memory: int
    backward: Thinner
    marks: Thinner
    interpreter: Interpreter | None = None
    reader: LoopReader | None = None
    generation: bytes = b""
    threads: dict[int, _Thread] = field(default_factory=dict)
    stale: set[int] = field(default_factory=set)  # those that have run since they were looked at
    counted_us: int = 0
    search: Iterator[list[int] | None] | None = None
    backward_at: list[int] | None = None
    marks_at: int = 0
    pages: list[int] = field(default_factory=list)  # those that were tried for it


class Steps(Sensor):
    name = "steps"

    def __init__(self, writer: Writer, tree: Tree, threads: Threads, table: StackTable) -> None:
        super().__init__(writer)
        self._tree, self._threads, self._table = tree, threads, table
        self._targets: dict[Process, _Target] = {}
        self._refused: dict[Process, int] = {}
        self._backward = BackwardCounters()
        self._sites: dict[Site, int] = {}
        self._next_tend_us = 0
        self._moving: list[tuple[_Target, int | None]] = []  # with a thread, or for its counters
        self._failure = ""

    def tick(self, t_us: int) -> None:
        if t_us >= self._next_tend_us:
            self._tend(t_us)
        moving: list[tuple[_Target, int | None]] = []
        others = []
        for process, target in self._targets.items():
            if stirred := self._threads.stirred.get(process):
                self._wake(target, stirred)
                if self._count(target):
                    moving.append((target, None))
            for tid in list(target.stale):
                thread = target.threads[tid]
                if thread.rows and not thread.is_still(t_us):
                    moving.append((target, tid))
                if t_us - thread.looked_us < thread.gap_us(t_us) / 2:
                    continue
                if tid == process.pid:
                    self._look(target, tid)
                else:
                    others.append((thread.looked_us + thread.gap_us(t_us), tid, target))
        for _, tid, target in heapq.nsmallest(_MOST_OTHERS, others, key=itemgetter(0)):
            self._look(target, tid)
        self._moving = moving[:_MOST_GLANCES]

    def glance(self, t_us: int) -> None:
        """The agent calls this between ticks, when it is awake anyway."""
        for target, tid in self._moving:
            if tid is None:
                age_us = min(target.backward.age_us(t_us), target.marks.age_us(t_us))
                if t_us - target.counted_us >= _gap_us(age_us):
                    self._count(target)
            elif t_us - (thread := target.threads[tid]).looked_us >= thread.gap_us(t_us):
                self._look(target, tid)

    def survey(self, t_us: int) -> None:
        self._tend(t_us)  # the libraries and pages of processes have just been listed
        for target in self._targets.values():
            for tid, thread in target.threads.items():
                if thread.rows and tid not in target.stale:
                    thread.thinner.hold(t_us)

    def finish(self, t_us: int) -> None:
        for target in self._targets.values():
            self._let_go(target, ended=not self._tree.scope.joins_late or not target.process.alive)
        self._targets.clear()

    def shortfall(self) -> str | None:
        return self._failure or None

    def _wake(self, target: _Target, stirred: dict[int, int]) -> None:
        """Nothing of a thread's can have changed before the time since which it has run."""
        for tid in (stirred.keys() & target.threads.keys()) - target.stale:
            target.threads[tid].thinner.hold(stirred[tid])
            target.stale.add(tid)
        if target.backward_at or target.marks_at:
            for thinner in (target.backward, target.marks):
                thinner.hold(min(stirred.values()))

    def _tend(self, t_us: int) -> None:
        self._next_tend_us = t_us + _TEND_US
        for process, target in list(self._targets.items()):
            refused = self._refused.get(process) == target.image_us
            if refused or not process.alive or process.image_us != target.image_us:
                self._let_go(self._targets.pop(process), ended=True)
        self._refused = {process: us for process, us in self._refused.items() if process.alive}
        for process in self._tree.processes.values():
            new = process not in self._targets and self._refused.get(process) != process.image_us
            ready = process.before or t_us - process.image_us >= _MIN_AGE_US
            if new and ready and len(self._targets) < _MOST_PROCESSES and runs_python(process):
                self._attach(process)
        searching = False
        for target in self._targets.values():
            self._list_threads(t_us, target)
            self._find_marks(target)
            if not searching:  # the others then find it in the cache
                searching = self._find_backward(target)
        if searching:
            self._next_tend_us = t_us

    def _attach(self, process: Process) -> None:
        try:
            memory = os.open(f"/proc/{process.pid}/mem", os.O_RDONLY)
        except OSError as error:
            self._refused[process] = process.image_us
            if isinstance(error, PermissionError) and process.stat.rss_bytes:
                self._failure = f"The kernel refused ptrace. {yama.refusal_fix()}"
            return
        ids = ThreadIds(process.pid, self._threads.serials(process))
        backward, marks = (Thinner(partial(self._write_count, process, kind)) for kind in (0, 1))
        target = _Target(process, process.image_us, ids, memory, backward, marks)
        self._targets[process] = target
        if not process.before:
            self._write_loops(process, UNKNOWN, process.image_us, [])
        try:
            target.interpreter = Interpreter(process.pid)
        except (UnknownLayout, OSError):
            return
        target.reader = LoopReader(target.interpreter, partial(self._table.number, process))

    def _let_go(self, target: _Target, ended: bool) -> None:
        for thread in target.threads.values():
            self._close(thread, ended)
        target.backward.close()
        target.marks.close()
        os.close(target.memory)
        if target.interpreter:
            target.interpreter.close()
        self._moving = []

    def _close(self, thread: _Thread, ended: bool) -> None:
        if ended and thread.rows:
            thread.thinner.add(self.writer.now_us(), _NO_LOOPS, [])
        thread.thinner.close()

    def _list_threads(self, t_us: int, target: _Target) -> None:
        if not (target.interpreter and target.reader):
            return
        try:
            generation = target.interpreter.generation() + b"%d" % target.process.stat.threads
            if generation == target.generation:
                return
            found = target.interpreter.threads()
        except TORN:
            return
        # A new thread's state has no id at first, or its creator's. The older state then wins.
        states = {target.ids.ours(inner_tid): state for inner_tid, state in found}
        if found and target.ids.ours(found[-1][0]) is None:  # it has its parent's id, after a fork
            states[target.process.pid] = found[-1][1]
        settled = len(states) == len(found) and None not in states
        retried = target.generation == generation + b"?"
        target.generation = generation if settled or retried else generation + b"?"
        target.reader.forget_threads()
        for ended in target.threads.keys() - states.keys():
            self._close(target.threads.pop(ended), ended=True)
            target.stale.discard(ended)
            self._moving = []
        for tid, state in states.items():
            if tid in target.threads:
                target.threads[tid].state = state
            elif tid is not None and tid in target.ids.serials:
                write = partial(self._write_loops, target.process, target.ids.serials[tid])
                # Any thread but the first must be seen to move before it is watched closely.
                moved_us = t_us - _STILL_US * (tid != target.process.pid)
                target.threads[tid] = _Thread(state, Thinner(write), moved_us)
                target.stale.add(tid)

    def _find_backward(self, target: _Target) -> bool:
        """Do a piece of the search, if one is due. Return whether there is more to do."""
        if target.backward_at is not None or "torch_cpu" not in target.process.libraries:
            return False
        target.search = target.search or self._backward.find(target.process.pid)
        until_s = time.thread_time() + _SEARCH_S
        while target.backward_at is None and time.thread_time() < until_s:
            target.backward_at = next(target.search)
        return target.backward_at is None

    def _find_marks(self, target: _Target) -> None:
        if target.marks_at or target.process.shared_pages is target.pages:
            return
        target.pages = target.process.shared_pages
        for page in target.pages[:_MOST_PAGES]:
            try:
                magic, steps, samples, first_us = MARKS.unpack(
                    os.pread(target.memory, MARKS.size, page)
                )
            except TORN:
                continue
            if magic == MAGIC:
                target.marks_at = page
                first_us -= self.writer.origin_us
                if steps > 1 and 0 < first_us < self.writer.now_us():
                    target.marks.add(first_us - 1, (0,), (0, 0))
                    target.marks.add(first_us, (1,), (1, samples // steps))
                return

    def _count(self, target: _Target) -> bool:
        """Read the process's counters. Return whether any has begun to count."""
        passes = steps = samples = 0
        if not (target.backward_at or target.marks_at):
            return False
        t_us = target.counted_us = self.writer.now_us()
        try:
            for address in target.backward_at or ():
                passes += memoryview(os.pread(target.memory, 8, address)).cast("q")[0]
            if target.marks_at:
                marks = MARKS.unpack(os.pread(target.memory, MARKS.size, target.marks_at))
                steps, samples = marks[1:3] if marks[0] == MAGIC else (0, 0)
        except TORN:
            return False
        if self.writer.now_us() - t_us <= _LONGEST_LOOK_US:
            if target.backward_at:
                target.backward.add(t_us, (passes,), (passes, 0))
            if steps:
                target.marks.add(t_us, (steps,), (steps, samples))
        return bool(passes or steps)

    def _look(self, target: _Target, tid: int) -> None:
        assert target.interpreter and target.reader
        thread = target.threads[tid]
        for _ in range(2):  # the first may have had new code to read
            t_us = self.writer.now_us()
            try:
                loops = target.reader.look(thread.state, t_us)
            except OnlyLoads:
                self._refused[target.process] = target.image_us
                loops = []
            except TORN:
                if target.interpreter.is_there():
                    continue
                loops = []
            if self.writer.now_us() - t_us <= _LONGEST_LOOK_US:
                break
        else:
            return
        rows = [self._row(t_us, target, thread, site, progress) for site, progress in loops]
        thread.looked_us = t_us
        target.stale.discard(tid)
        if rows != thread.rows:
            thread.rows, thread.moved_us = rows, t_us
        values = [value for row in rows for value in (row[:2], row[:3])]
        thread.thinner.add(t_us, (*values, *_NO_LOOPS[len(values) :]), rows)

    def _row(
        self, t_us: int, target: _Target, thread: _Thread, site: Site, progress: Progress
    ) -> _Row:
        if (loop := self._sites.get(site)) is None:
            if len(self._sites) >= _MOST_SITES:
                return UNKNOWN, 0, UNKNOWN, UNKNOWN
            loop = self._sites[site] = len(self._sites)
            stack = self._table.stack(target.process, list(site.frames))
            self.writer.add("loops", loop, stack.serial, site.last_line, site.names)
        position, length = progress
        if loop not in thread.laps:
            thread.laps[loop] = 0, position
            thread.thinner.renew(t_us)
        lap, before = thread.laps[loop]
        if position < 0:
            return loop, lap, UNKNOWN, UNKNOWN
        # A counter that is read as it moves can seem one further than it is.
        if length == UNKNOWN and position == before - 1 > 1:
            position = before
        lap += position < before
        thread.laps[loop] = lap, position
        return loop, lap, position, length

    def _write_loops(self, process: Process, thread: int, t_us: int, rows: list[_Row]) -> None:
        for row in rows or [(UNKNOWN, 0, UNKNOWN, UNKNOWN)]:
            self.writer.add("loop_samples", t_us, process.serial, thread, *row)
            if row[2] > 0:
                self.delivered()

    def _write_count(self, process: Process, marked: int, t_us: int, read: tuple[int, int]) -> None:
        self.writer.add("step_counts", t_us, process.serial, marked, *read)
        if read[0]:
            self.delivered()


def _gap_us(age_us: float) -> float:
    return min(max(age_us * _GAP_AGE_PART, _SHORTEST_GAP_US), _LONGEST_GAP_US)

"""Watches the loops of one process's threads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from mlprobe.agents.sensors.python.cpython.interpreter import TORN, Interpreter
from mlprobe.agents.sensors.python.cpython.loops import (
    MOST_LOOPS,
    UNKNOWN,
    LoopReader,
    OnlyLoads,
    Progress,
    Site,
)
from mlprobe.agents.sensors.stack_table import StackTable
from mlprobe.agents.sensors.steps.thinning import LONGEST_LOOK_US, Thinner, gap_us
from mlprobe.agents.sensors.system.thread_ids import ThreadIds
from mlprobe.agents.sensors.system.tree import Process
from mlprobe.recording.writer import Writer

# A thread whose loops have not changed for this long is looked at only so often.
_STILL_US, _STILL_GAP_US = 30_000_000, 250_000
_MOST_SITES = 4096
# A loop's number, the times that it began again, its position and its length.
_Row = tuple[int, int, int, int]
NO_LOOP: _Row = (UNKNOWN, 0, UNKNOWN, UNKNOWN)
_NO_VALUES = (None,) * (2 * MOST_LOOPS)


class Sites:
    """Numbers the loops of all processes, and writes each once."""

    def __init__(self, writer: Writer, table: StackTable) -> None:
        self.table = table
        self._writer = writer
        self._numbers: dict[Site, int] = {}

    def number(self, process: Process, site: Site) -> int:
        if site not in self._numbers and len(self._numbers) < _MOST_SITES:
            number = self._numbers[site] = len(self._numbers)
            stack = self.table.stack(process, list(site.frames))
            self._writer.add("loops", number, stack.serial, site.last_line, site.names)
        return self._numbers.get(site, UNKNOWN)


@dataclass(eq=False, slots=True)
class Thread:
    state: int
    thinner: Thinner
    moved_us: int
    looked_us: int = 0
    rows: list[_Row] = field(default_factory=list)
    laps: dict[int, tuple[int, int]] = field(default_factory=dict)  # and the last position

    def is_still(self, t_us: int) -> bool:
        return t_us - self.moved_us >= _STILL_US

    def due_us(self, t_us: int, part: float = 1) -> float:
        """When this part of the gap to its next look is over."""
        gap = _STILL_GAP_US if self.is_still(t_us) else gap_us(self.thinner.age_us(t_us))
        return self.looked_us + part * gap


class LoopWatch:
    def __init__(
        self,
        process: Process,
        ids: ThreadIds,
        sites: Sites,
        writer: Writer,
        delivered: Callable[[], None],
    ) -> None:
        """Raises what `Interpreter` does."""
        self._interpreter = Interpreter(process.pid)
        self._reader = LoopReader(self._interpreter, partial(sites.table.number, process))
        self._process, self._ids, self._sites = process, ids, sites
        self._writer, self._delivered = writer, delivered
        self._generation = b""
        self.threads: dict[int, Thread] = {}
        self.stale: set[int] = set()  # those that have run since they were looked at
        self.only_loads = False

    def list_threads(self, t_us: int) -> None:
        pid, ids = self._process.pid, self._ids
        try:
            generation = self._interpreter.generation() + b"%d" % self._process.stat.threads
            if generation == self._generation:
                return
            found = self._interpreter.threads()
        except TORN:
            return
        # A new thread's state has no id at first, or its creator's. The older state then wins.
        states = {ids.ours(inner_tid): state for inner_tid, state in found}
        if found and ids.ours(found[-1][0]) is None:  # it has its parent's id, after a fork
            states[pid] = found[-1][1]
        settled = len(states) == len(found) and None not in states
        retried = self._generation == generation + b"?"
        self._generation = generation if settled or retried else generation + b"?"
        self._reader.forget_threads()
        for ended in self.threads.keys() - states.keys():
            self._close(self.threads.pop(ended), ended=True)
            self.stale.discard(ended)
        for tid, state in states.items():
            if tid in self.threads:
                self.threads[tid].state = state
            elif tid is not None and tid in ids.serials:
                # Any thread but the first must be seen to move before it is watched closely.
                thinner = Thinner(partial(self._write, ids.serials[tid]))
                self.threads[tid] = Thread(state, thinner, t_us - _STILL_US * (tid != pid))
                self.stale.add(tid)

    def wake(self, stirred: dict[int, int]) -> None:
        """Nothing of a thread's can have changed before the time since which it has run."""
        for tid in (stirred.keys() & self.threads.keys()) - self.stale:
            self.threads[tid].thinner.hold(stirred[tid])
            self.stale.add(tid)

    def hold(self, t_us: int) -> None:
        for tid, thread in self.threads.items():
            if thread.rows and tid not in self.stale:
                thread.thinner.hold(t_us)

    def look(self, tid: int) -> None:
        thread = self.threads[tid]
        for _ in range(2):  # the first may have had new code to read
            t_us = self._writer.now_us()
            try:
                loops = self._reader.look(thread.state, t_us)
            except OnlyLoads:
                self.only_loads, loops = True, []
            except TORN:
                if self._interpreter.is_there():
                    continue
                loops = []
            if self._writer.now_us() - t_us <= LONGEST_LOOK_US:
                break
        else:
            return
        rows = [self._row(t_us, thread, site, progress) for site, progress in loops]
        thread.looked_us = t_us
        self.stale.discard(tid)
        if rows != thread.rows:
            thread.rows, thread.moved_us = rows, t_us
        values = [value for row in rows for value in (row[:2], row[:3])]
        thread.thinner.add(t_us, (*values, *_NO_VALUES[len(values) :]), rows)

    def close(self, ended: bool) -> None:
        for thread in self.threads.values():
            self._close(thread, ended)
        self._interpreter.close()

    def _close(self, thread: Thread, ended: bool) -> None:
        if ended and thread.rows:
            thread.thinner.add(self._writer.now_us(), _NO_VALUES, [])
        thread.thinner.close()

    def _row(self, t_us: int, thread: Thread, site: Site, progress: Progress) -> _Row:
        loop, (position, length) = self._sites.number(self._process, site), progress
        if loop not in thread.laps:
            thread.laps[loop] = 0, position
            thread.thinner.renew(t_us)
        lap, before = thread.laps[loop]
        if position < 0 or loop < 0:
            return loop, lap, UNKNOWN, UNKNOWN
        # A counter that is read as it moves can seem one further than it is.
        if length == UNKNOWN and position == before - 1 > 1:
            position = before
        lap += position < before
        thread.laps[loop] = lap, position
        return loop, lap, position, length

    def _write(self, thread: int, t_us: int, rows: list[_Row]) -> None:
        for row in rows or [NO_LOOP]:
            self._writer.add("loop_samples", t_us, self._process.serial, thread, *row)
            if row[2] > 0:
                self._delivered()

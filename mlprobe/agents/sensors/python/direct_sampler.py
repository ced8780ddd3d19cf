"""Samples the stacks of one Python process with our own reader."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from mlprobe.agents.sensors.python.cpython.frames import FrameReader
from mlprobe.agents.sensors.python.cpython.interpreter import TORN, Interpreter
from mlprobe.agents.sensors.stack_table import Stack, StackTable, Window
from mlprobe.agents.sensors.system.thread_ids import ThreadIds
from mlprobe.agents.sensors.system.tree import Process
from mlprobe.agents.sensors.torch.reader import Inside
from mlprobe.agents.sensors.torch.sensor import InsideStep

# A stack that stays is written in rows of about this length. A waiting thread's are longer.
_ROW_US, _WAITING_ROW_US = 1_000_000, 10_000_000
# Listing takes a read for each thread, so a crowd that keeps changing is listed less often.
_LISTING_US_PER_THREAD = 2000


@dataclass(slots=True)
class _Thread:
    """Its stack has been `frames` since `start_us`, and was last read at `read_us`."""

    serial: int
    tid: int
    inner_tid: int
    state: int
    start_us: int
    read_us: int
    frames: list[int]
    stack: Stack | None = None
    inside: Inside | None = None


class DirectSampler:
    """Each sample stands for the time since the thread's last one."""

    def __init__(
        self,
        process: Process,
        interpreter: Interpreter,
        ids: ThreadIds,
        table: StackTable,
        inside: InsideStep | None = None,
    ) -> None:
        self._process = process
        self._interpreter = interpreter
        self._ids = ids
        self._table = table
        self._inside = inside
        self._reader = FrameReader(interpreter, partial(table.number, process))
        self._threads: dict[int, _Thread] = {}  # by our thread id
        self._generation = b""
        self._list_us = self._listed_serials = 0
        self._start_us = self._ticked_us = self._round_us = self._lost_us = 0
        self._taken = self._lost = 0
        self._has_stacks = False

    @property
    def tids(self) -> Iterable[int]:
        return self._threads.keys()

    def tick(self, t_us: int, last_tick_us: int, stirred: dict[int, int]) -> None:
        """`stirred` has the threads that have run, and since when. No other stack can be new."""
        if not self._start_us:
            self._start_us = self._ticked_us = last_tick_us or t_us
        if t_us >= self._list_us and (stirred or not self._generation):
            self._list(t_us)
        self._ticked_us = t_us
        self._taken += self._round_us != t_us
        self._round_us = t_us
        for tid, since_us in stirred.items():
            if (thread := self._threads.get(tid)) and thread.read_us < t_us:
                if since_us > thread.read_us:
                    thread.read_us = since_us
                self._sample(t_us, thread)

    def glance(self, t_us: int, tid: int) -> None:
        if thread := self._threads.get(tid):
            self._taken += self._round_us != t_us
            self._round_us = t_us
            self._sample(t_us, thread)

    def imports(self, tid: int) -> bool:
        thread = self._threads.get(tid)
        return bool(thread and thread.stack and thread.stack.importing)

    def flush(self, final: bool = False) -> Window:
        """Write the stacks that have been held up to the last tick, and account for that time."""
        t_us = self._ticked_us
        for thread in self._threads.values():
            longest_us = _ROW_US if thread.read_us >= self._start_us else _WAITING_ROW_US
            if final or t_us - thread.start_us >= longest_us:
                self._write(thread, max(t_us, thread.read_us))
        has_stacks = self._has_stacks or any(thread.stack for thread in self._threads.values())
        window = Window(self._start_us, t_us, True, self._taken, self._lost, has_stacks)
        self._start_us, self._taken, self._lost, self._has_stacks = t_us, 0, 0, False
        return window

    def close(self) -> None:
        if self._inside:
            self._inside.forget(self._process)
        self._interpreter.close()

    def _list(self, t_us: int) -> None:
        try:
            generation = self._interpreter.generation()
            if generation == self._generation and len(self._ids.serials) == self._listed_serials:
                return
            found = self._interpreter.threads()
        except TORN:
            return
        self._list_us = t_us + len(found) * _LISTING_US_PER_THREAD
        self._listed_serials = len(self._ids.serials)
        # A new thread's state has no id at first, or its creator's. The older state then wins.
        states = {self._ids.ours(inner_tid): (inner_tid, state) for inner_tid, state in found}
        # Early releases of 3.11 leave the parent's id in the thread that forked.
        if found and self._process.pid not in states and self._ids.ours(found[-1][0]) is None:
            states[self._process.pid] = found[-1]
        # One that is still starting is listed again, but only once.
        settled = len(states) == len(found) and None not in states
        retried = self._generation == generation + b"?"
        self._generation = generation if settled or retried else generation + b"?"
        for ended in self._threads.keys() - states.keys():
            self._write(self._threads[ended], self._threads.pop(ended).read_us)
        for tid, (inner_tid, state) in states.items():
            if tid is None or (serial := self._ids.serials.get(tid)) is None:
                continue
            if thread := self._threads.get(tid):
                thread.inner_tid, thread.state = inner_tid, state
            else:
                since_us = self._ticked_us
                self._threads[tid] = _Thread(serial, tid, inner_tid, state, since_us, since_us, [])
                self._sample(t_us, self._threads[tid])

    def _sample(self, t_us: int, thread: _Thread) -> None:
        try:
            frames = self._reader.stack(thread.state, thread.inner_tid, t_us)
        except TORN:
            self._lost += self._lost_us != t_us and self._interpreter.is_there()
            self._lost_us, frames = t_us, []
        inside = None
        if frames and self._inside:
            copies = self._reader.copies
            inside = self._inside.read(self._process, self._interpreter, thread.state, copies, t_us)
        if frames != thread.frames or inside != thread.inside:
            self._write(thread, thread.read_us)
            thread.frames = frames
            thread.inside = inside
            thread.stack = self._table.stack(self._process, frames) if frames else None
            if thread.stack and inside and self._inside:
                thread.stack = self._inside.stack_with(thread.stack, inside)
        if inside and self._inside:
            self._inside.sample_native(self._process, thread.tid, inside)
        if thread.stack and self._inside:
            self._inside.count_turns(self._process, thread.stack, self._reader.copies, t_us)
        thread.read_us = t_us

    def _write(self, thread: _Thread, end_us: int) -> None:
        if thread.stack and end_us > thread.start_us:
            self._table.add(self._process, thread.serial, thread.start_us, end_us, thread.stack)
            self._has_stacks = True
        thread.start_us = thread.read_us = end_us

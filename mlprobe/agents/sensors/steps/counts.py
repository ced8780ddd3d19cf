"""Watches a process's plain counters: PyTorch's backward passes and updates, and `mlprobe.step`."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial

from mlprobe.agents.sensors.python.cpython.interpreter import TORN
from mlprobe.agents.sensors.steps.backward import BackwardCounters
from mlprobe.agents.sensors.steps.optimizers import OptimizerWatch
from mlprobe.agents.sensors.steps.thinning import LONGEST_LOOK_US, Thinner, gap_us
from mlprobe.agents.sensors.system.tree import Process
from mlprobe.recording.marks import MAGIC, MARKS
from mlprobe.recording.writer import Writer

# The CPU that a tick may spend on the search for PyTorch's counter.
_SEARCH_S = 0.03
_MOST_PAGES = 256


class CountWatch:
    def __init__(self, process: Process, writer: Writer, delivered: Callable[[], None]) -> None:
        """Raises `OSError` if the kernel refuses, or the process has ended."""
        self._memory = os.open(f"/proc/{process.pid}/mem", os.O_RDONLY)
        self._process, self._writer, self._delivered = process, writer, delivered
        self._backward, self._marks = (Thinner(partial(self._write, marked)) for marked in (0, 1))
        self.optimizers = OptimizerWatch(process.serial, writer)
        self._search: Iterator[list[int] | None] | None = None
        self._backward_at: list[int] | None = None
        self._marks_at = self._looked_us = 0
        self._tried_pages: list[int] = []

    def find_backward(self, counters: BackwardCounters) -> bool:
        """Do a part of the search, if one is due. Return whether there is more to do."""
        if self._backward_at is not None or "torch_cpu" not in self._process.libraries:
            return False
        self._search = self._search or counters.find(self._process.pid)
        until_s = time.thread_time() + _SEARCH_S
        while self._backward_at is None and time.thread_time() < until_s:
            self._backward_at = next(self._search)
        return self._backward_at is None

    def find_marks(self) -> None:
        if self._marks_at or self._process.shared_pages is self._tried_pages:
            return
        self._tried_pages = self._process.shared_pages
        for page in self._tried_pages[:_MOST_PAGES]:
            try:
                magic, steps, samples, first_us = self._page(page)
            except TORN:
                continue
            if magic == MAGIC:
                self._marks_at = page
                first_us -= self._writer.origin_us
                if steps > 1 and 0 < first_us < self._writer.now_us():
                    self._marks.add(first_us - 1, (0,), (0, 0))
                    self._marks.add(first_us, (1,), (1, samples // steps))
                return

    def tick(self, stirred: dict[int, int]) -> bool:
        """`stirred` says since when each thread has run. Return whether counting has begun."""
        if not (self._backward_at or self._marks_at):
            return False
        for counter in (self._backward, self._marks, self.optimizers):
            counter.hold(min(stirred.values()))
        return self._look()

    def glance(self, t_us: int) -> None:
        age_us = min(self._backward.age_us(t_us), self._marks.age_us(t_us))
        if t_us - self._looked_us >= gap_us(age_us):
            self._look()

    def close(self) -> None:
        self._backward.close()
        self._marks.close()
        self.optimizers.close()
        os.close(self._memory)

    def _page(self, address: int) -> tuple[bytes, int, int, int]:
        return MARKS.unpack(os.pread(self._memory, MARKS.size, address))

    def _look(self) -> bool:
        passes = steps = samples = 0
        t_us = self._looked_us = self._writer.now_us()
        try:
            for address in self._backward_at or ():
                passes += memoryview(os.pread(self._memory, 8, address)).cast("q")[0]
            if self._marks_at and (marks := self._page(self._marks_at))[0] == MAGIC:
                steps, samples = marks[1:3]
        except TORN:
            return False
        if self._writer.now_us() - t_us <= LONGEST_LOOK_US:
            if self._backward_at:
                self._backward.add(t_us, (passes,), (passes, 0))
                self.optimizers.look(t_us, passes)
            if steps:
                self._marks.add(t_us, (steps,), (steps, samples))
        return bool(passes or steps)

    def _write(self, marked: int, t_us: int, read: tuple[int, int]) -> None:
        self._writer.add("step_counts", t_us, self._process.serial, marked, *read)
        if read[0]:
            self._delivered()

"""The sensor. It records where each loop and counter stood; the analysis says which is the step."""

import heapq
from operator import itemgetter
from typing import NamedTuple

from mlprobe.agents.launch import yama
from mlprobe.agents.sensors.python.cpython.interpreter import UnknownLayout
from mlprobe.agents.sensors.python.python_stacks import runs_python
from mlprobe.agents.sensors.sensor import Sensor
from mlprobe.agents.sensors.stack_table import StackTable
from mlprobe.agents.sensors.steps.backward import BackwardCounters
from mlprobe.agents.sensors.steps.counts import CountWatch
from mlprobe.agents.sensors.steps.loop_watch import NO_LOOP, LoopWatch, Sites
from mlprobe.agents.sensors.system.thread_ids import ThreadIds
from mlprobe.agents.sensors.system.threads import Threads
from mlprobe.agents.sensors.system.tree import Process, Tree
from mlprobe.agents.sensors.torch.sensor import InsideStep
from mlprobe.recording.writer import Writer

_MIN_AGE_US = 100_000
_TEND_US = 125_000
_MOST_PROCESSES = 64
# In a tick, so many threads are looked at besides each process's first. Between ticks, in all.
_MOST_OTHERS, _MOST_GLANCES = 4, 8


class _Target(NamedTuple):
    image_us: int
    counts: CountWatch
    loops: LoopWatch | None  # where we know the interpreter's layout


class Steps(Sensor):
    name = "steps"

    def __init__(
        self, writer: Writer, tree: Tree, threads: Threads, table: StackTable, inside: InsideStep
    ) -> None:
        super().__init__(writer)
        self._tree, self._threads = tree, threads
        self._inside = inside
        self._targets: dict[Process, _Target] = {}
        self._left_out: dict[Process, int] = {}
        self._backward = BackwardCounters()
        self._sites = Sites(writer, table)
        self._next_tend_us = 0
        self._counting: list[CountWatch] = []
        self._looping: list[tuple[LoopWatch, int]] = []
        self._failure = ""
        self._unknown_build = ""

    def tick(self, t_us: int) -> None:
        if t_us >= self._next_tend_us:
            self._tend(t_us)
        self._counting, self._looping, others = [], [], []
        for process, (_, counts, loops) in self._targets.items():
            stirred = self._threads.stirred.get(process, {})
            counts.optimizers.find(self._inside.reader_of(process), t_us)
            if stirred and counts.tick(stirred):
                self._counting.append(counts)
            if not loops:
                continue
            loops.wake(stirred)
            for tid in list(loops.stale):
                thread = loops.threads[tid]
                if thread.rows and not thread.is_still(t_us):
                    self._looping.append((loops, tid))
                # The next chance may be a whole tick away, so half of the gap will do.
                if t_us < thread.due_us(t_us, 0.5):
                    continue
                if tid == process.pid:
                    loops.look(tid)
                else:
                    others.append((thread.due_us(t_us), loops, tid))
        for _, watch, tid in heapq.nsmallest(_MOST_OTHERS, others, key=itemgetter(0)):
            watch.look(tid)

    def glance(self, t_us: int) -> None:
        """The agent calls this between ticks, when it is awake anyway."""
        for counts in self._counting[:_MOST_GLANCES]:
            counts.glance(t_us)
        for loops, tid in self._looping[:_MOST_GLANCES]:
            if (thread := loops.threads.get(tid)) and t_us >= thread.due_us(t_us):
                loops.look(tid)

    def survey(self, t_us: int) -> None:
        self._tend(t_us)  # the libraries and pages of processes have just been listed
        for target in self._targets.values():
            if target.loops:
                target.loops.hold(t_us)

    def finish(self, t_us: int) -> None:
        for process in list(self._targets):
            self._let_go(process, ended=not self._tree.scope.joins_late or not process.alive)

    def shortfall(self) -> str | None:
        if self._unknown_build and not self.has_delivered and not self._failure:
            return (
                f"The job runs on {self._unknown_build}, whose loops mlprobe cannot read. Call"
                " mlprobe.step() in the loop to count its steps."
            )
        return self._failure or None

    def _tend(self, t_us: int) -> None:
        for process, (image_us, _, loops) in list(self._targets.items()):
            if not process.alive or process.image_us != image_us or (loops and loops.only_loads):
                self._left_out[process] = image_us
                self._let_go(process, ended=True)
        self._left_out = {process: us for process, us in self._left_out.items() if process.alive}
        for process in self._tree.processes.values():
            new = process not in self._targets and self._left_out.get(process) != process.image_us
            ready = process.before or t_us - process.image_us >= _MIN_AGE_US
            if new and ready and len(self._targets) < _MOST_PROCESSES and runs_python(process):
                self._attach(process)
        searching = False
        for _, counts, loops in self._targets.values():
            if loops:
                loops.list_threads(t_us)
            counts.find_marks()
            # The others then find it in the cache.
            searching = searching or counts.find_backward(self._backward)
        self._next_tend_us = t_us + _TEND_US * (not searching)

    def _attach(self, process: Process) -> None:
        try:
            counts = CountWatch(process, self.writer, self.delivered)
        except OSError as error:
            self._left_out[process] = process.image_us
            if isinstance(error, PermissionError) and process.stat.rss_bytes:
                self._failure = f"The kernel refused ptrace. {yama.refusal_fix()}"
            return
        loops, ids = None, ThreadIds(process.pid, self._threads.serials(process))
        try:
            loops = LoopWatch(process, ids, self._sites, self.writer, self.delivered)
        except UnknownLayout as error:
            self._unknown_build = self._unknown_build or str(error)
        except OSError:
            pass
        self._targets[process] = _Target(process.image_us, counts, loops)
        if not process.before:
            self.writer.add("loop_samples", process.image_us, process.serial, -1, *NO_LOOP)

    def _let_go(self, process: Process, ended: bool) -> None:
        _, counts, loops = self._targets.pop(process)
        counts.close()
        if loops:
            loops.close(ended)
        self._counting, self._looping = [], []

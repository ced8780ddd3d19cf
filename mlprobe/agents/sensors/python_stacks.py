"""Python stacks: one py-spy for each Python process, at a rate that keeps to the budget."""

import contextlib
import os
import re
import time
from dataclasses import dataclass, field

from mlprobe.agents import yama
from mlprobe.agents.budget import EARLY_US, Budget
from mlprobe.agents.sensors import pyspy
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.stack_table import StackTable
from mlprobe.agents.sensors.threads import Threads
from mlprobe.agents.sensors.tree import Process, Tree
from mlprobe.recording.writer import Writer

_PYTHON = re.compile(r"python[\d.]*[dmt]?")
_SAMPLES = re.compile(r"Samples: (\d+) Errors: (\d+)")
# Attaching costs 25 ms of CPU or more, which a process that lives for a blink does not repay.
_MIN_AGE_US = 250_000
_FIRST_WINDOW_US = 2_000_000
_LONGEST_WINDOW_US = 30_000_000
# py-spy notices an interrupt only at its next sample, so it cannot go slower than this. Where the
# budget buys far less, it runs in short bursts, each of which stands for the rest before it.
# Bursts see so little that cheap samples are allowed to overspend a long way first.
_MIN_RATE_HZ, _BURSTS_BELOW_HZ, _DEAR_SAMPLE_CPU_S = 2, 0.2, 0.02
_BURST_US = 1_000_000
_ATTACH_CPU_S = 0.025
# The cost of a sample until it has been measured, and of each thread that has started since.
_FIRST_GUESS_SAMPLE_CPU_S, _THREAD_CPU_S = 400e-6, 30e-6
# A window is renewed once its process has twice the threads, and this many more.
_MORE_THREADS = 20
# A process below this much CPU mostly waits at one line, and gets a smaller part of the budget.
_PASSIVE_CORES, _PASSIVE_WEIGHT = 0.01, 0.15
_MOST_SAMPLERS = 48
_ATTEMPTS = 3
_TID_OFFSETS = (0x2D0, 0xD0)  # in glibc's `struct pthread`, on x86-64 and on Arm
# py-spy notices an interrupt at its next sample, which is a while at the lowest rate.
_FINISH_S = 2.0


@dataclass
class _Target:
    process: Process
    image_us: int
    thread_serials: dict[int, int]
    window: pyspy.Window | None = None
    # Windows that are still writing, and whether each has been interrupted.
    closing: dict[pyspy.Window, bool] = field(default_factory=dict)
    # For each window: the threads that it opened on, and whether a rest came before it.
    windows: dict[pyspy.Window, tuple[int, bool]] = field(default_factory=dict)
    renew_us: int = 0
    covered_us: int = 0
    rest_us: int = 0  # after the open window, if that is a burst
    most_threads: int = 0  # for which the open window's rate will do
    sample_cpu_s: float = _FIRST_GUESS_SAMPLE_CPU_S
    priced_threads: int = 0  # how many it had when that was measured
    failures: int = 0
    tids: dict[int, int] = field(default_factory=dict)  # by pthread_t


class PythonStacks(Sensor):
    name = "python_stacks"

    def __init__(
        self, writer: Writer, tree: Tree, threads: Threads, table: StackTable, budget: Budget
    ) -> None:
        super().__init__(writer)
        self._tree = tree
        self._threads = threads
        self._budget = budget
        self._table = table
        self._targets: dict[Process, _Target] = {}
        self._program = ""
        self._next_look_us = 0
        self._succeeded = False
        self._failure = ""

    def start(self) -> None:
        self._program = pyspy.find_program() or ""
        if not self._program:
            raise Unavailable(
                "py-spy was not found, so time is not split by activity. Install it beside"
                " mlprobe: pip install py-spy."
            )

    def tick(self, t_us: int) -> None:
        if t_us < self._next_look_us:
            return
        self._next_look_us = t_us + _MIN_AGE_US // 2
        for process in self._tree.processes.values():
            if process not in self._targets and t_us - process.image_us >= _MIN_AGE_US:
                self._consider(process)
        for target in list(self._targets.values()):
            self._tend(t_us, target)

    def finish(self, t_us: int) -> None:
        for target in self._targets.values():
            if target.window and not target.window.sampling:
                target.window.close()
                target.window = None
            self._retire(target)
        deadline = time.monotonic() + _FINISH_S
        while any(t.closing for t in self._targets.values()) and time.monotonic() < deadline:
            for target in self._targets.values():
                self._collect(target)
            time.sleep(0.01)
        if self._failure and not self._succeeded:
            raise Unavailable(f"No Python stacks at all. {self._failure}")

    def _consider(self, process: Process) -> None:
        if not runs_python(process):
            return
        if len(self._targets) >= _MOST_SAMPLERS:
            self.report("partial", f"Only {_MOST_SAMPLERS} Python processes are sampled at a time.")
        else:
            serials = self._threads.serials(process)
            self._targets[process] = _Target(process, process.image_us, serials)

    def _tend(self, t_us: int, target: _Target) -> None:
        process = target.process
        replaced = not process.alive or process.image_us != target.image_us
        outgrown = process.stat.threads > target.most_threads
        if target.window and target.window.has_exited():
            # One that stops by itself has failed, or its process is ending: do not hurry back.
            target.renew_us = t_us + _MIN_AGE_US * 4**target.failures
            self._retire(target)
        elif target.window and not (replaced or target.window.sampling):
            # Attaching to hundreds of threads takes seconds, and an interrupt would waste them.
            target.renew_us = max(target.renew_us, t_us + _BURST_US)
        elif target.window and (replaced or outgrown or t_us >= target.renew_us):
            target.renew_us = t_us + target.rest_us
            self._retire(target)
        if not (replaced or target.window or t_us < target.renew_us):
            self._open(t_us, target)
        self._collect(target)
        if replaced and not target.closing:
            del self._targets[process]

    def _open(self, t_us: int, target: _Target) -> None:
        if target.failures >= _ATTEMPTS:
            return
        length_us = min(max(t_us - target.image_us, _FIRST_WINDOW_US), _LONGEST_WINDOW_US)
        if t_us < EARLY_US:  # the budget drops then, and the rate must follow
            length_us = min(length_us, max(EARLY_US - t_us, _FIRST_WINDOW_US))
        weights = {other: _weight(t_us, other) for other in self._targets}
        cores = self._budget.sampler_cores(t_us) * weights[target.process] / sum(weights.values())
        threads = target.process.stat.threads
        if threads > target.most_threads:  # its cost is a guess again
            length_us = _FIRST_WINDOW_US
        target.most_threads = 2 * threads + _MORE_THREADS
        sample_cpu_s = target.sample_cpu_s + max(threads - target.priced_threads, 0) * _THREAD_CPU_S
        spare = max(cores - _ATTACH_CPU_S / length_us * 1e6, cores / 2)
        rate_hz = round(min(max(spare / sample_cpu_s, _MIN_RATE_HZ), self._budget.most_hz(t_us)))
        rested, target.rest_us = target.rest_us > 0, 0
        if cores / sample_cpu_s < (1 if sample_cpu_s > _DEAR_SAMPLE_CPU_S else _BURSTS_BELOW_HZ):
            length_us = _BURST_US
            target.rest_us = int((_ATTACH_CPU_S + (rate_hz + 1) * sample_cpu_s) / cores * 1e6)
            if weights[target.process] > _PASSIVE_WEIGHT:
                self.report_lowered("some stacks were sampled only in bursts")
        target.renew_us = t_us + length_us
        target.window = pyspy.Window(
            self._program, target.process.pid, rate_hz, self.writer.now_us()
        )
        target.windows[target.window] = (threads, rested)

    @staticmethod
    def _retire(target: _Target) -> None:
        if target.window:
            target.closing[target.window], target.window = False, None

    def _collect(self, target: _Target) -> None:
        # The old window runs until the new one samples, so that there is no gap.
        relieved = not target.window or target.window.sampling
        for window, interrupted in list(target.closing.items()):
            if window.has_exited():
                del target.closing[window]
                self._store(target, window)
            elif relieved and not interrupted:
                target.closing[window] = True
                window.interrupt()

    def _store(self, target: _Target, window: pyspy.Window) -> None:
        log = window.log
        spans = window.close()
        threads, rested = target.windows.pop(window)
        if not spans:
            if "Sampling process" not in log and target.process.alive:
                self._fail(target, log)
            return
        self._succeeded, target.failures = True, 0
        floor_us = target.covered_us
        target.tids = {handle: tid for handle, tid in target.tids.items() if tid}
        first_us, last_us = min(s.start_us for s in spans), max(s.end_us for s in spans)
        origin_us, stretch = window.started_us, 1.0
        if rested and floor_us:
            stretch = (window.started_us + last_us - floor_us) / (last_us - first_us)
            origin_us = int(floor_us - first_us * stretch)
        for span in spans:
            start_us = max(origin_us + int(span.start_us * stretch), floor_us)
            end_us = origin_us + int(span.end_us * stretch)
            thread = target.thread_serials.get(span.tid or _tid_of(target, span))
            target.covered_us = max(target.covered_us, end_us)
            if thread is not None and end_us > start_us:
                self._table.add(target.process, thread, start_us, end_us, span.frames)
                self.delivered()
        if counted := _SAMPLES.search(log):
            # py-spy counts each thread's stack as a sample, but a failed round as one error.
            samples = int(counted[1]) / len({span.handle for span in spans}) + int(counted[2])
            sampling_s = window.cpu_s - _ATTACH_CPU_S
            # What little is left of a short window's cost, after attaching, is mostly noise.
            if samples >= 10 or (samples and sampling_s > 2 * _ATTACH_CPU_S):
                target.sample_cpu_s = max(sampling_s, window.cpu_s / 2) / samples
                target.priced_threads = threads

    def _fail(self, target: _Target, log: str) -> None:
        target.failures += 1
        if "ermission" in log or "not permitted" in log:
            self._failure = f"The kernel refused ptrace. {yama.refusal_fix()}"
        else:
            said = log.strip().partition("\n")[0] or "nothing"
            self._failure = f"py-spy could not attach, and said: {said}. A newer py-spy may."
        if target.failures > 1:  # the first try may come before the interpreter is ready
            self.report("partial", self._failure)


def _tid_of(target: _Target, span: pyspy.Span) -> int:
    """Python 3.10 and older give only a pthread_t, which points at a record that holds the id."""
    if span.thread_name == "MainThread":
        return target.process.pid
    if span.handle not in target.tids:
        target.tids[span.handle] = 0
        with contextlib.suppress(OSError), open(f"/proc/{target.process.pid}/mem", "rb") as memory:
            for offset in _TID_OFFSETS:
                tid = int.from_bytes(os.pread(memory.fileno(), 4, span.handle + offset), "little")
                if tid in target.thread_serials:
                    target.tids[span.handle] = tid
    return target.tids[span.handle]


def runs_python(process: Process) -> bool:
    name = os.path.basename(process.executable).removesuffix(" (deleted)")
    return bool(_PYTHON.fullmatch(name)) or "python" in process.libraries


def _weight(t_us: int, process: Process) -> float:
    settled = t_us - process.image_us > _FIRST_WINDOW_US
    return _PASSIVE_WEIGHT if settled and process.cores_used < _PASSIVE_CORES else 1.0

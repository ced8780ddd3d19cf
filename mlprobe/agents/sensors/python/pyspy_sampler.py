"""Samples the stacks of one Python process with py-spy, in windows that keep to a budget."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from mlprobe.agents.launch import yama
from mlprobe.agents.sensors.python import pyspy
from mlprobe.agents.sensors.stack_table import StackTable, Window
from mlprobe.agents.sensors.system.thread_ids import ThreadIds
from mlprobe.agents.sensors.system.tree import Process

_FIRST_WINDOW_US = 2_000_000
LONGEST_WINDOW_US = 30_000_000
# Long enough to show what a sample costs, and whether many are lost.
_TRIAL_US, _TRIAL_HZ = 400_000, 50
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
_ATTEMPTS, _FIRST_RETRY_US = 3, 250_000


class Allowance(NamedTuple):
    cores: float
    most_hz: float
    longest_us: int


class _Plan(NamedTuple):
    threads: int  # that the process had when the window opened
    after_rest: bool
    trial: bool


class PySpySampler:
    def __init__(self, program: str, process: Process, ids: ThreadIds, table: StackTable) -> None:
        self.failure = ""  # why its last window gave nothing
        self.failures = 0
        self.accident = ""  # what was done to one of its windows from outside
        self.trial: Window | None = None  # what its trial found
        # It writes stacks only for the time between these.
        self.covered_us, self.until_us = 0, math.inf
        self._program = program
        self._process = process
        self._ids = ids
        self._table = table
        self._open: pyspy.Window | None = None
        self._closing: dict[pyspy.Window, bool] = {}  # and whether each has been interrupted
        self._plans: dict[pyspy.Window, _Plan] = {}
        self._renew_us = 0
        self._rest_us = 0  # after the open window, if that is a burst
        self._most_threads = 0  # for which the open window's rate will do
        self._sample_cpu_s = _FIRST_GUESS_SAMPLE_CPU_S
        self._priced_threads = 0  # how many it had when that was measured

    @property
    def running(self) -> bool:
        return bool(self._plans)

    @property
    def sampling(self) -> bool:
        return bool(self._open and self._open.sampling)

    @property
    def in_bursts(self) -> bool:
        return self._rest_us > 0

    def affordable_hz(self, allowance: Allowance) -> float:
        spare = allowance.cores - _ATTACH_CPU_S / allowance.longest_us * 1e6
        return max(spare, allowance.cores / 2) / self._price_s()

    def could_afford(self, allowance: Allowance) -> bool:
        """Whether the allowance would cover attaching, and the least that its threads can cost."""
        attaching = _ATTACH_CPU_S / allowance.longest_us * 1e6
        sampling = self._process.stat.threads * _THREAD_CPU_S * allowance.most_hz
        return max(attaching, sampling) <= allowance.cores

    def is_due(self, t_us: int) -> bool:
        """Close the open window if its time is up. Return whether another should open."""
        if window := self._open:
            trial = self._plans[window].trial
            if window.has_exited():
                # One that stops by itself has failed, or its process is ending: do not hurry back.
                self._renew_us = t_us + _FIRST_RETRY_US * 4**self.failures
                self.stop()
            elif not window.sampling:
                # Attaching to hundreds of threads takes seconds, and an interrupt would waste them.
                self._renew_us = max(self._renew_us, t_us + (_TRIAL_US if trial else _BURST_US))
            elif self._process.stat.threads > self._most_threads or t_us >= self._renew_us:
                self._renew_us = t_us + self._rest_us
                self.stop()
        return not self._open and t_us >= self._renew_us and self.failures < _ATTEMPTS

    def open(self, t_us: int, allowance: Allowance, trial: bool = False) -> None:
        """A trial is short, and its stacks are not kept."""
        threads = self._process.stat.threads
        length_us = max(min(t_us - self._process.image_us, allowance.longest_us), _FIRST_WINDOW_US)
        if threads > self._most_threads:  # its cost is a guess again
            length_us = _FIRST_WINDOW_US
        self._most_threads = 2 * threads + _MORE_THREADS
        rate_hz = self.affordable_hz(allowance._replace(longest_us=length_us))
        rate_hz = round(min(max(rate_hz, _MIN_RATE_HZ), allowance.most_hz))
        plan, self._rest_us = _Plan(threads, self._rest_us > 0, trial), 0
        price_s = self._price_s()
        if trial:
            length_us, rate_hz = _TRIAL_US, _TRIAL_HZ
        elif allowance.cores / price_s < (1 if price_s > _DEAR_SAMPLE_CPU_S else _BURSTS_BELOW_HZ):
            length_us = _BURST_US
            self._rest_us = int((_ATTACH_CPU_S + (rate_hz + 1) * price_s) / allowance.cores * 1e6)
        self._renew_us = t_us + length_us
        try:
            self._open = pyspy.Window(self._program, self._process.pid, rate_hz, t_us)
        except OSError as error:
            self.failures += 1
            self.failure = f"py-spy could not be started: {error.strerror}."
        else:
            self._plans[self._open] = plan

    def stop(self) -> None:
        """Open no more windows unless asked. `collect` ends the open one."""
        if self._open:
            self._closing[self._open], self._open = False, None

    def collect(self) -> Iterator[Window]:
        # The old window runs until the new one samples, so that there is no gap.
        relieved = not self._open or self._open.sampling
        for window, interrupted in list(self._closing.items()):
            if window.has_exited():
                del self._closing[window]
                yield from self._store(window, self._plans.pop(window))
            elif relieved and not interrupted:
                if window.sampling:
                    self._closing[window] = True
                    window.interrupt()
                else:
                    self._abandon(window)

    def close(self) -> None:
        """End every window now, and lose what they hold."""
        self.stop()
        for window in list(self._closing):
            if window.sampling and not self._plans[window].trial:
                self.accident = "did not write its last stacks in time"
            self._abandon(window)

    def _abandon(self, window: pyspy.Window) -> None:
        window.close()
        del self._closing[window], self._plans[window]

    def _price_s(self) -> float:
        new_threads = max(self._process.stat.threads - self._priced_threads, 0)
        return self._sample_cpu_s + new_threads * _THREAD_CPU_S

    def _store(self, window: pyspy.Window, plan: _Plan) -> Iterator[Window]:
        log, accident = window.log, window.accident
        spans = window.close()
        self.accident = accident or self.accident
        taken, lost = pyspy.count_rounds(log, spans, window.rate_hz)
        sampling_s = window.cpu_s - _ATTACH_CPU_S
        # What little is left of a short window's cost, after attaching, is mostly noise.
        if taken >= 10 or (taken and sampling_s > 2 * _ATTACH_CPU_S):
            self._sample_cpu_s = max(sampling_s, window.cpu_s / 2) / taken
            self._priced_threads = plan.threads
        if plan.trial:
            self.trial = Window(window.started_us, window.started_us, False, taken, lost, False)
        elif spans:
            self.failures = 0
            start_us = (
                self.covered_us if plan.after_rest else max(self.covered_us, window.started_us)
            )
            kept = self._write(window, plan, spans)
            yield Window(start_us or window.started_us, self.covered_us, False, taken, lost, kept)
        elif lost:
            self.failure = "py-spy lost every sample, as it does of a stack over 4,096 frames deep."
            end_us = window.started_us + lost * 1_000_000 // window.rate_hz
            yield Window(window.started_us, end_us, False, taken, lost, False)
        elif "Sampling process" not in log and self._process.alive and not accident:
            self.failures += 1
            if "ermission" in log or "not permitted" in log:
                self.failure = f"The kernel refused ptrace. {yama.refusal_fix()}"
            else:
                said = log.strip().partition("\n")[0] or "nothing"
                self.failure = f"py-spy could not attach, and said: {said}. A newer py-spy may."

    def _write(self, window: pyspy.Window, plan: _Plan, spans: list[pyspy.Span]) -> bool:
        floor_us, process, table = self.covered_us, self._process, self._table
        first_us, last_us = min(s.start_us for s in spans), max(s.end_us for s in spans)
        origin_us, stretch, kept = window.started_us, 1.0, False
        if plan.after_rest and floor_us:
            stretch = (window.started_us + last_us - floor_us) / (last_us - first_us)
            origin_us = int(floor_us - first_us * stretch)
        for span in spans:
            start_us = max(origin_us + int(span.start_us * stretch), floor_us)
            end_us = int(min(origin_us + span.end_us * stretch, self.until_us))
            self.covered_us = max(self.covered_us, end_us)
            if end_us > start_us and (tid := self._tid_of(span)):
                stack = table.stack(process, [table.number(process, f) for f in span.frames])
                table.add(process, self._ids.serials[tid], start_us, end_us, stack)
                kept = True
        return kept

    def _tid_of(self, span: pyspy.Span) -> int | None:
        if span.tid and (tid := self._ids.ours(span.tid)):
            return tid
        if span.thread_name == "MainThread" and self._process.pid in self._ids.serials:
            return self._process.pid
        return self._ids.of_pthread(span.handle)  # all that Python 3.10 and older give

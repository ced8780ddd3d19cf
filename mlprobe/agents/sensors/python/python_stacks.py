"""Python stacks: which reader each process gets, and what neither could see.

py-spy is the standard sampler, and reads any interpreter. Where we know the interpreter's layout,
py-spy gets a short trial while our direct reader keeps the record. It then carries on unless it
loses samples, the budget or the job's limits cannot afford it, or the process has modules and
operators to read. If any of these happens later, the direct reader takes over for good.
"""

import math
import os
import re
import time
from dataclasses import dataclass

from mlprobe.agents.budget import Budget
from mlprobe.agents.kernel import headroom
from mlprobe.agents.launch import yama
from mlprobe.agents.sensors.python import pyspy
from mlprobe.agents.sensors.python.cpython.interpreter import (
    Interpreter,
    StillLoading,
    UnknownLayout,
)
from mlprobe.agents.sensors.python.direct_sampler import DirectSampler
from mlprobe.agents.sensors.python.pyspy_sampler import (
    LONGEST_WINDOW_US,
    Allowance,
    PySpySampler,
)
from mlprobe.agents.sensors.sensor import Sensor
from mlprobe.agents.sensors.stack_table import StackTable, Window
from mlprobe.agents.sensors.system.thread_ids import ThreadIds
from mlprobe.agents.sensors.system.threads import Threads
from mlprobe.agents.sensors.system.tree import Process, Tree
from mlprobe.agents.sensors.torch.sensor import InsideStep
from mlprobe.recording.writer import Writer

_PYTHON = re.compile(r"python[\d.]*[dmt]?")
# Attaching costs CPU, which a process that lives for a blink does not repay.
_MIN_AGE_US = 250_000
_LOOK_US = 125_000
# py-spy tells of its losses only as a window ends, so where there is a remedy they are this short.
_WATCHED_WINDOW_US = 4_000_000
# Lost samples are those of busy Python code, so a line's share can be off by about as much.
_MOST_LOST = 0.02
# With fewer samples than this, chance alone can move a line's share by 3 points.
_ENOUGH_SAMPLES, _ENOUGH_US = 1500, 20_000_000
# A direct reader that loses this part of so many rounds has the layout wrong.
_HOPELESS, _HOPELESS_ROUNDS = 0.9, 30
# A process below this much CPU mostly waits at one line, and gets a smaller part of the budget.
_PASSIVE_CORES, _PASSIVE_WEIGHT, _SETTLED_US = 0.01, 0.15, 2_000_000
_MOST_SAMPLERS = 48
_SAMPLER_TASKS = 3
# Under a lower limit on tasks, a burst of forks could need ours before we gave them back.
_ROOMY_TASKS = 1024
# The threads that are also read between ticks: a few for each core that the job uses.
_BUSY_CORES, _BUSIEST_PER_CORE, _FEWEST_BUSIEST = 0.03, 2, 4
# So much time on lines that are new, between two surveys, is a change in what the job does.
_NEW_WORK_US = 400_000
# Stacks are missing if this part of the Python processes' CPU has none, and that is this much.
_MOST_UNSEEN, _NOTABLE_CPU_US = 0.25, 1_000_000
# py-spy notices an interrupt at its next sample, which is a while at the lowest rate.
_FINISH_S = 2.0
# The text of libraries' lines is read a few at a time, so that it does not crowd out the samples.
_LINES_PER_SURVEY, _LAST_LINES = 2, 120
_NO_PY_SPY = "py-spy was not found. Install it beside mlprobe: pip install py-spy."


@dataclass(eq=False)
class _Target:
    process: Process
    image_us: int
    ids: ThreadIds
    spy: PySpySampler
    direct: DirectSampler | None = None
    readable: bool = False  # by the direct reader
    loading: bool = False
    taken_over: bool = False
    seen_us: int = 0  # the time for which it has stacks
    spied: int = 0  # py-spy's rounds, their time, and those that it lost
    spied_us: int = 0
    lost: int = 0

    @property
    def ended(self) -> bool:
        return not self.process.alive or self.process.image_us != self.image_us


class PythonStacks(Sensor):
    name = "python_stacks"

    def __init__(
        self,
        writer: Writer,
        tree: Tree,
        threads: Threads,
        table: StackTable,
        budget: Budget,
        inside: InsideStep,
    ) -> None:
        super().__init__(writer)
        self._tree = tree
        self._threads = threads
        self._budget = budget
        self._table = table
        self._inside = inside
        self._program = ""
        self._targets: dict[Process, _Target] = {}
        self._direct: dict[Process, DirectSampler] = {}
        self._spying: list[_Target] = []
        self._busiest: list[tuple[DirectSampler, int]] = []
        self.busiest = self._busiest[:]  # those of them that are read before the next tick
        self._run_us: dict[tuple[Process, int], int] = {}
        self._next_look_us = self._ticked_us = self._surveyed_us = 0
        self._tasks = headroom.Tasks()
        self._spare_tasks: float | None = None
        self._cpu_us = self._unseen_cpu_us = 0.0
        self._failure = self._doubt = ""

    def start(self) -> None:
        self._program = pyspy.find_program() or ""

    def tick(self, t_us: int) -> None:
        for direct, tid in self._busiest:
            direct.glance(t_us, tid)
        stirred = self._threads.stirred
        for process, direct in self._direct.items():
            direct.tick(t_us, self._ticked_us, stirred.get(process, {}))
        self._ticked_us = t_us
        # Imports are costly to read, as all their code is new, and nobody asks for their lines.
        self.busiest = [(direct, tid) for direct, tid in self._busiest if not direct.imports(tid)]
        if t_us >= self._next_look_us:
            self._tend(t_us)

    def glance(self, t_us: int) -> None:
        """Read the stacks of the busiest threads. The agent calls this between ticks."""
        for direct, tid in self.busiest:
            direct.glance(t_us, tid)

    def _tend(self, t_us: int) -> None:
        """Start and end samplers."""
        self._next_look_us, self._spare_tasks = t_us + _LOOK_US, None
        for process in self._tree.processes.values():
            if process not in self._targets and t_us - process.image_us >= _MIN_AGE_US:
                self._consider(t_us, process)
        for target in self._spying[:]:
            self._tend_spy(t_us, target)
        for target in [target for target in self._targets.values() if target.ended]:
            self._stop_direct(target)
            if target not in self._spying:
                self._settle(t_us, self._targets.pop(target.process))

    def survey(self, t_us: int) -> None:
        for target in self._targets.values():
            if target.direct:
                window = target.direct.flush()
                self._account(target, window)
                if window.lost > _HOPELESS * max(window.taken, _HOPELESS_ROUNDS):
                    self._give_up_direct(target)
        self._choose_busiest(t_us)
        if not (self._budget.team_fills_the_cores and self._budget.dense_us(t_us)):
            self._table.capture_earned(_LINES_PER_SURVEY)
        # One sample of a rare line stands for a whole pause, and is no such change.
        if self._table.take_new_work_us() > max(_NEW_WORK_US, self._budget.longest_pause_us):
            self._budget.notice_new_work(t_us)
        self._budget.samplers_running = any(not target.direct for target in self._spying)
        if any(target.spy.running for target in self._spying) and self._room() < 0:
            for target in self._spying:
                target.spy.stop()

    def finish(self, t_us: int) -> None:
        deadline = time.monotonic() + _FINISH_S
        for target in self._targets.values():
            if target.direct and not target.spy.trial:
                target.spy.close()  # its trial no longer matters
            self._stop_direct(target)
            target.spy.stop()
        while any(target.spy.running for target in self._spying) and time.monotonic() < deadline:
            for target in self._spying:
                self._collect(target)
            time.sleep(0.01)
        for target in self._targets.values():
            target.spy.close()
            self._collect(target)
            self._settle(t_us, target)
        self._targets.clear()
        self._table.capture_earned(_LAST_LINES)

    def shortfall(self) -> str | None:
        unseen = self._unseen_cpu_us > max(_MOST_UNSEEN * self._cpu_us, _NOTABLE_CPU_US)
        if not self.has_delivered and (self._failure or unseen):
            return f"No Python stacks at all. {self._failure}".strip()
        if unseen:
            return (
                f"Python processes used {self._cpu_us / 1e6:.1f} s of CPU, and"
                f" {self._unseen_cpu_us / 1e6:.1f} s of it has no stacks. {self._failure}"
            ).strip()
        return self._doubt or None

    def _consider(self, t_us: int, process: Process) -> None:
        if not runs_python(process):
            return
        self._table.meet(process, self._tree.processes.get(process.stat.parent_pid))
        ids = ThreadIds(process.pid, self._threads.serials(process))
        spy = PySpySampler(self._program, process, ids, self._table)
        self._targets[process] = target = _Target(process, process.image_us, ids, spy)
        self._spying.append(target)
        self._start_direct(target)

    def _start_direct(self, target: _Target) -> None:
        process, target.loading = target.process, False
        try:
            interpreter = Interpreter(process.pid)
        except StillLoading:
            target.loading = True
        except PermissionError:
            self._failure = f"The kernel refused ptrace. {yama.refusal_fix()}"
        except (UnknownLayout, OSError):
            pass
        else:
            target.direct = DirectSampler(
                process, interpreter, target.ids, self._table, self._inside
            )
            self._direct[process] = target.direct
            if len(self._busiest) < _FEWEST_BUSIEST:
                self._busiest.append((target.direct, process.pid))
        target.readable = bool(target.direct)

    def _stop_direct(self, target: _Target) -> None:
        if direct := target.direct:
            self._account(target, window := direct.flush(final=True))
            target.spy.covered_us = max(target.spy.covered_us, window.end_us)
            direct.close()
            target.direct = None
            del self._direct[target.process]
            self._busiest = [pair for pair in self._busiest if pair[0] is not direct]
            self.busiest = []

    def _give_up_direct(self, target: _Target) -> None:
        self._stop_direct(target)
        target.readable = target.taken_over = False
        target.spy.until_us = math.inf
        if target not in self._spying:
            self._spying.append(target)

    def _tend_spy(self, t_us: int, target: _Target) -> None:
        spy = target.spy
        target.ids.refresh()
        if target.loading and not target.ended:
            self._start_direct(target)
        if not (target.ended or target.taken_over or target.loading):
            allowance = self._allowance(t_us, target)
            if target.readable and self._is_unfit(target, allowance):
                self._take_over(target)
            elif spy.is_due(t_us):
                self._open(t_us, target, allowance)
            elif target.direct and spy.trial and spy.sampling:
                self._stop_direct(target)
        if target.ended or target.taken_over:
            spy.stop()
        self._collect(target)
        if (target.ended or target.taken_over) and not spy.running:
            self._spying.remove(target)

    def _is_unfit(self, target: _Target, allowance: Allowance) -> bool:
        spy = target.spy
        if self._inside.wants(target.process):
            return True
        if spy.failures or spy.accident or target.lost > _MOST_LOST * target.spied:
            return True
        if not spy.trial:  # with a crowd of processes or threads, even the trial is too costly
            return not spy.could_afford(allowance)
        lossy = spy.trial.lost > _MOST_LOST * spy.trial.taken or not spy.trial.taken
        return lossy or spy.affordable_hz(allowance) < allowance.most_hz

    def _take_over(self, target: _Target) -> None:
        if not target.direct:
            self._start_direct(target)
            target.spy.until_us = self._ticked_us if target.direct else math.inf
        target.taken_over = target.readable

    def _open(self, t_us: int, target: _Target, allowance: Allowance) -> None:
        trial = target.readable and not target.spy.trial
        if trial and target.spy.running:
            return
        if obstacle := self._obstacle(target):
            if target.readable:
                self._take_over(target)
            else:
                self._failure = obstacle
            return
        self._spare_tasks = self._room() - _SAMPLER_TASKS
        target.spy.open(self.writer.now_us(), allowance, trial)
        if target.spy.in_bursts and _weight(t_us, target.process) > _PASSIVE_WEIGHT:
            self.report_lowered("some stacks were sampled only in bursts")

    def _obstacle(self, target: _Target) -> str:
        """Why no py-spy may start now."""
        if not self._program:
            return _NO_PY_SPY
        if (
            sum(other.spy.running for other in self._spying if other is not target)
            >= _MOST_SAMPLERS
        ):
            return f"py-spy samples only {_MOST_SAMPLERS} Python processes at a time."
        if self._room() < _SAMPLER_TASKS:
            return (
                f"py-spy was held back, as the job could need its tasks: {self._tasks}. Raise that"
                " limit, or use Python 3.11 or later."
            )
        return ""

    def _room(self) -> float:
        """How many tasks py-spy may take."""
        if self._spare_tasks is None:
            self._tasks = headroom.tasks(os.getpid(), *self._tree.processes)
            self._spare_tasks = self._tasks.spare if self._tasks.limit >= _ROOMY_TASKS else -1
        return self._spare_tasks

    def _allowance(self, t_us: int, target: _Target) -> Allowance:
        budget = self._budget
        weights = sum(_weight(t_us, process) for process in self._targets)
        cores = budget.sampler_cores(t_us) * _weight(t_us, target.process) / weights
        # The budget drops when the dense sampling ends, and the rate must follow.
        longest_us = min(budget.dense_us(t_us) or LONGEST_WINDOW_US, LONGEST_WINDOW_US)
        longest_us = _WATCHED_WINDOW_US if target.readable else longest_us
        return Allowance(cores, budget.most_stack_hz(t_us), longest_us)

    def _collect(self, target: _Target) -> None:
        spy = target.spy
        for window in spy.collect():
            self._account(target, window)
            target.spied += window.taken
            target.spied_us += window.end_us - window.start_us
            target.lost += window.lost
        if spy.accident:
            effect = "Its stacks were read directly instead" if target.direct else "Some were lost"
            self.report("partial", f"A py-spy that was taking stacks {spy.accident}. {effect}.")
        if spy.failure and not target.readable:
            self._failure = spy.failure
            # The first try may come before the interpreter is ready, and the last after an exec.
            if spy.failures > 1 and not target.ended:
                self.report("partial", spy.failure)

    def _account(self, target: _Target, window: Window) -> None:
        if (span_us := window.end_us - window.start_us) <= 0:
            return
        self.writer.add(
            "stack_windows",
            *(window.start_us, target.process.serial, span_us),
            *(int(window.direct), window.taken, window.lost),
        )
        if window.has_stacks:
            target.seen_us += span_us
            self.delivered()

    def _settle(self, t_us: int, target: _Target) -> None:
        """Set what a process delivered against what it did."""
        process = target.process
        cpu_us = process.stat.cpu_us - (process.before.cpu_us if process.before else 0)
        self._cpu_us += cpu_us
        self._unseen_cpu_us += cpu_us * max(1 - target.seen_us / max(t_us - target.image_us, 1), 0)
        if target.readable or cpu_us < _NOTABLE_CPU_US:
            return
        effect = "so a line's share may be off by more than 3 points."
        if target.lost > _MOST_LOST * target.spied:
            self._doubt = (
                f"py-spy lost or cut {target.lost / target.spied:.0%} of the stacks of pid"
                f" {process.pid}, {effect} Standard builds of Python 3.11 to 3.15 lose none."
            )
        elif target.spied_us >= _ENOUGH_US and target.spied < _ENOUGH_SAMPLES:
            self._doubt = self._doubt or (
                f"To keep to the CPU budget, py-spy took only {target.spied} stacks of pid"
                f" {process.pid}, {effect} A higher --budget gives more."
            )

    def _choose_busiest(self, t_us: int) -> None:
        before, least_us = self._run_us, _BUSY_CORES * (t_us - self._surveyed_us)
        self._run_us = {
            (process, tid): run_us
            for process, direct in self._direct.items()
            if process.cores_used >= _BUSY_CORES
            for tid, run_us in self._threads.run_us(process, direct.tids)
        }
        used = {key: run_us - before.get(key, 0) for key, run_us in self._run_us.items()}
        busy = sorted((key for key in used if used[key] >= least_us), key=used.__getitem__)
        most = max(round(self._budget.job_cores * _BUSIEST_PER_CORE), _FEWEST_BUSIEST)
        self._busiest = [(self._direct[process], tid) for process, tid in busy[-most:]]
        self._surveyed_us = t_us


def runs_python(process: Process) -> bool:
    name = os.path.basename(process.executable).removesuffix(" (deleted)")
    return bool(_PYTHON.fullmatch(name)) or "python" in process.libraries


def _weight(t_us: int, process: Process) -> float:
    settled = t_us - process.image_us > _SETTLED_US
    return _PASSIVE_WEIGHT if settled and process.cores_used < _PASSIVE_CORES else 1.0

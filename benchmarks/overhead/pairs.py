"""What each profiler adds to the CPU time of a fixed number of training steps.

A shared machine's speed drifts by far more than a profiler costs. So a pair's two jobs, one bare
and one profiled, run at the same time, each with all its processes on one core, and they swap cores
many times a second. Whatever slows one core then slows both jobs alike.
"""

import contextlib
import json
import math
import os
import select
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
from scipy import stats

from benchmarks.overhead import launch
from mlprobe.agents.budget import EARLY_US

_SWAP_S = 0.1
_LONGEST_S = 180
_LATE_S = EARLY_US / 1e6 + 4  # by when the agent has settled at its lower rates
_SPY = ["py-spy", "record", "-o", "flame.svg"]
_JOB = launch.JOBS / "steps.py"
# Each tool at its defaults, with the job's folder to follow. The first is a control.
TOOLS = {
    "nothing": [sys.executable, _JOB],
    "mlprobe": [*launch.MLPROBE, sys.executable, _JOB],
    "py-spy": [*_SPY, "--", sys.executable, _JOB],
    "py-spy --nonblocking": [*_SPY, "--nonblocking", "--", sys.executable, _JOB],
    "torch.profiler": [sys.executable, _JOB],
    "Scalene": [sys.executable, "-m", "scalene", "run", "--cpu-only", _JOB, "---"],
    "TraceML": ["traceml", "run", _JOB, "--args"],
}


class _Side:
    def __init__(self, tool, files):
        self.folder = folder = Path(files.enter_context(tempfile.TemporaryDirectory()))
        self.orders, self.marks = (self._pipe(folder / n, files) for n in ("orders", "marks"))
        variables = {"PEER": tool, "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
        self.process = launch.start([*TOOLS[tool], folder], folder, **variables)
        self.tree = []
        self.cpu_s = []  # of the whole tree, at each mark

    @staticmethod
    def _pipe(path, files):
        os.mkfifo(path)
        return files.enter_context(open(path, "r+b", buffering=0))

    def list_tree(self):
        root = psutil.Process(self.process.pid)
        self.tree = [root, *root.children(recursive=True)]

    def move_to(self, core):
        for process in self.tree:
            with contextlib.suppress(OSError):
                for tid in os.listdir(f"/proc/{process.pid}/task"):
                    os.sched_setaffinity(int(tid), [core])

    def read_mark(self):
        mark = json.loads(self.marks.readline())
        self.list_tree()
        total_s = mark["cpu_s"]  # the job's own is exact at the step's edge
        for process in self.tree:
            with contextlib.suppress(OSError, psutil.Error):
                total_s += sum(process.cpu_times()[2:4])  # its children that have ended
                if process.pid != mark["pid"]:
                    total_s += time.clock_gettime(~process.pid << 3 | 2)  # clock_getcpuclockid
        self.cpu_s.append(total_s)


def pair(tool, steps):
    """The ratio of CPU times, by the name of its row. mlprobe has a second one, for late steps."""
    began = time.monotonic()
    with contextlib.ExitStack() as files:
        sides = [_Side("nothing", files), _Side(tool, files)]
        files.callback(launch.end_all)

        def alternate(done):
            cores, swap_at = sorted(os.sched_getaffinity(0))[:2], 0
            while not done():
                if time.monotonic() > began + _LONGEST_S or sides[1].process.poll() is not None:
                    sys.exit(f"{tool} failed:\n{(sides[1].folder / 'log').read_text()[-1500:]}")
                if time.monotonic() >= swap_at:
                    swap_at = time.monotonic() + _SWAP_S
                    cores.reverse()
                    for side, core in zip(sides, cores, strict=True):
                        side.move_to(core)
                ready = select.select([side.marks for side in sides], [], [], _SWAP_S)[0]
                for side in sides:
                    if side.marks in ready:
                        side.read_mark()

        def ratio():
            for side in sides:
                side.cpu_s.clear()
                side.orders.write(b"%d\n" % steps)
            alternate(lambda: all(len(side.cpu_s) == 2 for side in sides))
            bare, profiled = (side.cpu_s[1] - side.cpu_s[0] for side in sides)
            return profiled / bare

        alternate(lambda: all(side.cpu_s for side in sides))
        if tool != "mlprobe":
            return {tool: ratio()}
        early = ratio()
        alternate(lambda: time.monotonic() > began + _LATE_S)
        return {"mlprobe, first half minute": early, "mlprobe, after it": ratio()}


def interval(ratios):
    """The geometric mean of the pairs' ratios, less 1, and its 95% interval."""
    logs = [math.log(ratio) for ratio in ratios]
    mean, half = statistics.mean(logs), stats.sem(logs) * stats.t.ppf(0.975, len(logs) - 1)
    return [math.expm1(mean + side * half) for side in (0, -1, 1)]

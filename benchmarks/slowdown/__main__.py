"""How much slower a profiler makes the steps of a job that fills every core.

    python -m benchmarks.slowdown     # needs gcc, the extra `peers`, and an idle machine

Two runs of one job differ by more than a profiler costs. So one process times its steps in short
turns, and stops the profiler for every other turn. The profiler's clock stops with it, so it keeps
its usual rates.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.overhead import launch
from mlprobe.agents.budget import EARLY_US

HERE = Path(__file__).parent
EARLY_S = EARLY_US / 1e6
# Neighbouring turns share their noise, so the interval is over means of this many pairs.
PAIRS_IN_A_BATCH = 10
# Page faults would make the steps twice as uneven.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}
TOOLS = ("nothing", "mlprobe", "py-spy", "TraceML")


def command(tool, seconds, clock):
    """py-spy does not pause the job here, which is its cheapest way. `nothing` stops and continues
    a sleeping process, as a control."""
    job = [HERE / "job.py", tool, seconds]
    python = ["env", "-u", "LD_PRELOAD", sys.executable]
    stoppable = ["env", f"LD_PRELOAD={clock}"]
    spy = ["py-spy", "record", "-o", "flame.svg", "--nonblocking", "--"]
    return {
        "nothing": ["sh", "-c", 'sleep 1d & exec "$@"', "sh", *python, *job],
        "mlprobe": [*stoppable, *launch.MLPROBE[:-1], "--without", "report", "--", *python, *job],
        "py-spy": [*stoppable, *spy, *python, *job],
        "TraceML": ["traceml", "run", job[0], "--args", *job[1:]],
    }[tool]


def turns_under(tool, seconds):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        clock, stopped = folder / "clock.so", folder / "stopped"
        subprocess.run(
            ["gcc", "-O2", "-shared", "-fPIC", "-o", clock, HERE / "clock.c"], check=True
        )
        stopped.write_bytes(bytes(8))
        words = ["sh", "-c", 'ROOT_PID=$$ exec "$@"', "sh", *command(tool, seconds, clock)]
        try:
            launch.start(words, folder, STOPPED_NS=str(stopped), **KEEP_MEMORY).wait(
                4 * seconds + 60
            )
        finally:
            launch.end_all()
        if not (folder / "turns.json").exists():
            sys.exit(f"{tool} failed:\n{(folder / 'log').read_text()[-1500:]}")
        return np.array(json.loads((folder / "turns.json").read_text()))


def batches(turns):
    """The ratio of the time with the profiler to that without, in each batch of pairs."""
    whole = len(turns) // PAIRS_IN_A_BATCH * PAIRS_IN_A_BATCH
    _, with_s, without_s = turns[:whole].reshape(-1, PAIRS_IN_A_BATCH, 3).sum(axis=1).T
    return list(with_s / without_s)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--runs", type=int, default=3, help="of each tool")
    parser.add_argument("--seconds", type=float, default=90, help="of mlprobe's, by its own clock")
    parser.add_argument("--others-seconds", type=float, default=20, help="of any other tool's")
    args = parser.parse_args()
    ratios = defaultdict(list)
    for _ in range(args.runs):
        for tool in args.tools:
            if tool != "mlprobe":
                ratios[tool] += batches(turns_under(tool, args.others_seconds))
                continue
            turns = turns_under(tool, args.seconds)
            is_early = turns[:, 0] < EARLY_S
            ratios["mlprobe, in its first half minute"] += batches(turns[is_early])
            ratios["mlprobe, after it"] += batches(turns[~is_early])
    print("| Tool | Steps are slower by | 95% interval |\n| --- | --- | --- |")
    for row, some in ratios.items():
        if len(some) > 1:
            mean = np.mean(np.log(some))
            reach = stats.sem(np.log(some)) * stats.t.ppf(0.975, len(some) - 1)
            middle, low, high = np.expm1([mean, mean - reach, mean + reach])
            print(f"| {row} | {middle:.2%} | {low:.2%} to {high:.2%} |")


main()

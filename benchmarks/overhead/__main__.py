"""What profiling costs: `python -m benchmarks.overhead [--only JOB ...]`, with the extra `peers`.

Trials that are already in the results file are kept, so an interrupted run goes on.
"""

import argparse
import importlib.metadata
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scipy import stats

from benchmarks.overhead.cases import JOBS, TOOLS, command
from benchmarks.overhead.trial import Reading, trial


class Trials:
    def __init__(self, path):
        self._path = path
        self._done = json.loads(path.read_text()) if path.exists() else {}

    def get(self, job, tool, seconds, repeat=0):
        if (key := f"{job}/{tool}/{seconds}/{repeat}") not in self._done:
            self._done[key] = trial(JOBS[job], tool, seconds)
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(json.dumps(self._done))
        return self._done[key]


def share(result, first, last):
    """The tool's CPU between two readings, as a share of the machine's cores."""
    one, other = Reading(*result[first]), Reading(*result[last])
    return (other.tool_cpu_s - one.tool_cpu_s) / (other.time_s - one.time_s) / os.cpu_count()


def interval(ratios):
    """The geometric mean of paired ratios, with its 95% interval."""
    logs = [math.log(ratio) for ratio in ratios]
    mean, half = statistics.mean(logs), stats.sem(logs) * stats.t.ppf(0.975, len(logs) - 1)
    middle, low, high = (math.expm1(mean + side * half) for side in (0, -1, 1))
    return f"{middle:+.0%} ({low:+.0%} to {high:+.0%})"


def compare(trials, job, seconds, repeats):
    tools = [tool for tool in TOOLS if command(JOBS[job], tool, seconds)]
    results = {tool: [] for tool in tools}
    for repeat in range(repeats):
        for tool in random.Random(repeat).sample(tools, len(tools)):
            results[tool].append(trials.get(job, tool, seconds, repeat))
    print(f"\n{job:24}{'slowdown':>26}{'own processes':>15}")
    for tool in tools[1:]:
        pairs = [(a, b) for a, b in zip(results[tool], results["bare"], strict=True) if a and b]
        if len(pairs) < repeats:
            print(f"  {tool:22}failed in {repeats - len(pairs)} of {repeats} runs")
        if len(pairs) > 1:
            slowdown = interval(a["step_s"] / b["step_s"] for a, b in pairs)
            own = statistics.mean(share(a, "start", "end") for a, _ in pairs)
            print(f"  {tool:22}{slowdown:>26}{own:15.1%}", flush=True)


def account(trials, job, seconds):
    result = trials.get(job, "mlprobe", seconds)
    late, end = Reading(*result["late"]), Reading(*result["end"])
    hourly = (end.recording_bytes - late.recording_bytes) / (end.time_s - late.time_s) * 3600
    print(
        f"  mlprobe for {end.time_s:.0f} s: {late.tool_cpu_s / late.time_s / os.cpu_count():.1%}"
        f" early, {share(result, 'late', 'end'):.2%} late, {end.resident_bytes / 1e6:.0f} MB"
        f" resident, {hourly / 1e6:.1f} MB recorded an hour, verdict ({result['verdict']}) after"
        f" {result['verdict_s']:.1f} s",
        *filter(None, result["lowered"]),
        sep="\n    ",
        flush=True,
    )


def start_delay_s():
    def delay_s(*wrapper):
        began = time.time()
        done = subprocess.run([*wrapper, "date", "+%s.%N"], capture_output=True, check=True)
        return float(done.stdout) - began

    with tempfile.TemporaryDirectory() as folder:
        wrapper = [sys.executable, "-m", "mlprobe", "run", "-o", folder, "--"]
        return statistics.median(delay_s(*wrapper) - delay_s() for _ in range(9))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="JOB", choices=JOBS, default=list(JOBS))
    parser.add_argument("--results", type=Path, default=Path("reports/overhead.json"))
    parser.add_argument("--repeats", type=int, default=3, help="rounds of all tools; 0 for none")
    parser.add_argument("--seconds", type=int, default=5, help="timed part of each of those runs")
    parser.add_argument("--long", type=int, default=90, help="timed part of mlprobe's long run")
    args = parser.parse_args()
    packages = sorted(set(filter(None, TOOLS.values())))
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages))
    trials = Trials(args.results)
    for job in args.only:
        if args.repeats:
            compare(trials, job, args.seconds, args.repeats)
        account(trials, job, args.long)
    print(f"\nDelay before the job starts: {start_delay_s() * 1000:.0f} ms")


main()

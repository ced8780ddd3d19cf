"""What profiling costs: `python -m benchmarks.overhead`, with the extra `peers`.

It needs an idle machine. Runs that are in the results file are kept, so it can be interrupted.
"""

import argparse
import importlib.metadata
import json
import random
from collections import defaultdict
from pathlib import Path

from benchmarks.overhead.account import JOBS, account
from benchmarks.overhead.pairs import TOOLS, interval, pair

_PACKAGES = ("py-spy", "scalene", "torch", "traceml-ai")


class Results:
    def __init__(self, path):
        self._path = path
        self._done = json.loads(path.read_text()) if path.exists() else {}

    def get(self, key, measure, *arguments):
        if key not in self._done:
            self._done[key] = measure(*arguments)
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(json.dumps(self._done))
        return self._done[key]


def rank(results, tools, pairs, steps):
    ratios = defaultdict(list)
    for turn in range(pairs):
        for tool in random.Random(turn).sample(tools, len(tools)):
            for row, ratio in results.get(f"{tool}/{steps}/{turn}", pair, tool, steps).items():
                ratios[row].append(ratio)
    if tools and pairs > 1:
        print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES))
        print("| Tool | CPU added | 95% interval |\n| --- | --- | --- |")
        for (middle, low, high), row in sorted((interval(r), row) for row, r in ratios.items()):
            print(f"| {row} | {middle:.1%} | {low:.1%} to {high:.1%} |")


def own_cost(results, jobs, seconds):
    print("| Job | First half minute | After it | Wrapper and agent | Recorded an hour |")
    print("| --- | --- | --- | --- | --- |")
    for job in jobs:
        cost = results.get(f"{job}/{seconds}", account, JOBS[job], seconds)
        print(
            f"| {job} | {cost['early']:.1%} | {cost['late']:.2%} |"
            f" {cost['resident_bytes'] / 1e6:.0f} MB | {cost['hourly_bytes'] / 1e6:.1f} MB |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--jobs", nargs="*", choices=JOBS, default=list(JOBS), help="for mlprobe's own cost")
    add("--seconds", type=int, default=90, help="the length of each of those runs")
    add("--tools", nargs="*", choices=TOOLS, default=list(TOOLS), help="for the ranking")
    add("--pairs", type=int, default=8, help="of runs, for each tool")
    add("--steps", type=int, default=300, help="that are timed in each of those")
    add("--results", type=Path, default=Path("reports/overhead.json"))
    args = parser.parse_args()
    results = Results(args.results)
    if args.jobs:
        own_cost(results, args.jobs, args.seconds)
    rank(results, args.tools, args.pairs, args.steps)


main()

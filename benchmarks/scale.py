"""Time and memory of `mlprobe report` on generated clusters: `python -m benchmarks.scale`.

Each node has 8 workers, which are seen in 5,000 stacks, most with a module and an operator.
By default each tenfold step starts from a smaller run, to save time.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.generate import Job, generate

PARTS = ("hour", "duration", "nodes")


def resident_bytes(process):
    """Of the process and its pool, with the pages that they share counted once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for one in (process, *process.children(recursive=True)):
            total += one.memory_full_info().pss
    return total


def measure(nodes, minutes, pythons, engines=("local",)):
    """Each Python's mlprobe reports on the same recordings. Returns the first one's time."""
    with tempfile.TemporaryDirectory() as name:
        job = Job(nodes, workers=8, model_stacks=1000, insides_per_stack=4, stack_window_s=30)
        folder = generate(Path(name), job, minutes * 60)
        print(f"{nodes} nodes, {minutes} minutes:", flush=True)
        times_s = [time_report(python, folder, engine) for python in pythons for engine in engines]
    return times_s[0]


def time_report(python, folder, engine):
    began = time.monotonic()
    cpu_before_s = children_cpu_s()
    peak = 0
    # Outside the checkout, each Python imports the mlprobe that is installed for it.
    command = [python, "-m", "mlprobe", "report", "--engine", engine, folder]
    report = psutil.Popen(command, stdout=subprocess.DEVNULL, cwd=folder)
    while report.poll() is None:
        peak = max(peak, resident_bytes(report))
        time.sleep(1)
    if report.returncode:
        sys.exit(f"The report failed under {python}.")
    seconds = time.monotonic() - began
    summary = json.loads((folder / "summary.json").read_text())
    print(
        f"  {seconds:.1f} s, {children_cpu_s() - cpu_before_s:.1f} s of CPU, {peak / 1e9:.2f} GB,"
        f" {summary['resources']['network']:.1%} on the network (made with 60%): {engine},"
        f" {python}",
        flush=True,
    )
    return seconds


def children_cpu_s():
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="start both from 64 nodes for an hour")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--size", nargs=2, type=int, metavar=("NODES", "MINUTES"), help="only this")
    parser.add_argument("--against", metavar="PYTHON", help="also time the mlprobe that this has")
    parser.add_argument("--engines", nargs="+", default=["local"], help="with --size: local, spark")
    args = parser.parse_args()
    pythons = [sys.executable, args.against] if args.against else [sys.executable]
    if args.size:
        measure(*args.size, pythons, args.engines)
        return
    minutes = 60 if args.full else 3
    nodes = 64 if args.full else 4
    if "hour" in args.only:
        measure(64, 60, pythons)
    if "duration" in args.only:
        shorter_s = measure(nodes, 60, pythons)
        longer_s = measure(nodes, 600, pythons)
        print(f"Ten times the duration: {longer_s / shorter_s:.1f} times as long")
    if "nodes" in args.only:
        fewer_s = measure(64, minutes, pythons)
        more_s = measure(640, minutes, pythons)
        print(f"Ten times the nodes: {more_s / fewer_s:.1f} times as long")


if __name__ == "__main__":
    main()

"""Time and memory of `mlprobe report` on generated clusters: `python -m benchmarks.scale`.

Each node has 8 workers. By default each tenfold step starts from a smaller run, to save time.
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


def measure(nodes, minutes):
    with tempfile.TemporaryDirectory() as name:
        job = Job(nodes, workers=8, model_stacks=1000, stack_window_s=30)
        folder = generate(Path(name), job, minutes * 60)
        began, peak = time.monotonic(), 0
        report = psutil.Popen(
            [sys.executable, "-m", "mlprobe", "report", folder], stdout=subprocess.DEVNULL
        )
        while report.poll() is None:
            peak = max(peak, resident_bytes(report))
            time.sleep(0.5)
        seconds = time.monotonic() - began
        summary = json.loads((folder / "summary.json").read_text())
    print(
        f"{nodes:4} nodes, {minutes:3} minutes: {seconds:4.0f} s, {peak / 1e9:.2f} GB,"
        f" {summary['resources']['network']:.1%} on the network (made with 60%)",
        flush=True,
    )
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="start both from 64 nodes for an hour")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    minutes, nodes = (60, 64) if args.full else (3, 4)
    if "hour" in args.only:
        measure(64, 60)
    if "duration" in args.only:
        shorter_s = measure(nodes, 60)
        print(f"Ten times the duration: {measure(nodes, 600) / shorter_s:.1f} times as long")
    if "nodes" in args.only:
        fewer_s = measure(64, minutes)
        print(f"Ten times the nodes: {measure(640, minutes) / fewer_s:.1f} times as long")


if __name__ == "__main__":
    main()

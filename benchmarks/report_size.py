"""Measures the report of a small run and of 64 nodes over an hour, against their targets.

python -m benchmarks.report_size

It needs Playwright, and Chromium on PATH. It exits with 1 if a target is missed.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.generate import Job, generate
from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.views.files import write_report

# Nodes, seconds, and the most bytes that the report may take.
CASES = {"small": (2, 60, 6e6), "large": (64, 3600, 10e6)}
USABLE_S = 3.0
_OPENINGS = 3


def seconds_until_usable(report: Path) -> float:
    """From navigation to the first frame after every chart is drawn; the median of a few."""
    times_s = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(_OPENINGS):
            page = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True)
            page.goto(report.as_uri())
            page.wait_for_selector("html[data-ready]")
            painted = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
            times_s.append(page.evaluate(f"{painted}.then(() => performance.now() / 1000)"))
            page.close()
    return statistics.median(times_s)


def measure(folder: Path, nodes: int, seconds: int, most_bytes: float) -> bool:
    if not folder.exists():
        generate(folder, Job(nodes, model_stacks=1000, stack_window_s=30), seconds)
    began = time.perf_counter()
    report = write_report(analyze_paths([folder]), folder)
    made_s = time.perf_counter() - began
    size, usable_s = report.stat().st_size, seconds_until_usable(report)
    print(
        f"{nodes} nodes, {seconds} s: {size / 1e6:.1f} MB (at most {most_bytes / 1e6:.0f}),"
        f" usable in {usable_s:.1f} s (at most {USABLE_S:.0f}), made in {made_s:.1f} s"
    )
    return size <= most_bytes and usable_s <= USABLE_S


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep and reuse the runs here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = (args.keep or Path(scratch)).absolute()
        met = [measure(home / name, *case) for name, case in CASES.items()]
    sys.exit(not all(met))

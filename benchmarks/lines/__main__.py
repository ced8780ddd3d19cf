"""Is each line's share within 3 points of what the job's own clock says?

    python -m benchmarks.lines [--python PATH ...] [--seconds 30] [--at-once 2] [JOB ...]

It is scored twice: from the recording, where a sample counts for the innermost timed line in its
stack, and from `lines` in the summary.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.lines import jobs
from mlprobe.recording.reader import Recording, read

MOST_POINTS = 3.0
# Their timed lines call functions of their own, whose lines the summary lists instead.
NESTED = {"recursion", "short_lines"}


def sampled_shares(recording: Recording, lines: set[int], start: float, end: float) -> dict:
    frames = recording["frames"]
    timed = frames[(frames.file == jobs.__file__) & frames.line.isin(lines)]
    line_of_frame = dict(zip(timed.frame, timed.line, strict=True))
    line_of_stack = {-1: 0}
    for stack, parent, frame in recording["stacks"].to_numpy():
        line_of_stack[stack] = line_of_frame.get(frame, line_of_stack[parent])
    rows = recording["stack_samples"]
    first_us, last_us = ((when - recording.header.started_at) * 1e6 for when in (start, end))
    spans = (rows.t_us + rows.span_us).clip(first_us, last_us) - rows.t_us.clip(first_us, last_us)
    seen = Counter()
    for stack, span_us in zip(rows["stack"], spans, strict=True):
        seen[line_of_stack[stack]] += span_us
    return {line: seen[line] / (last_us - first_us) for line in lines}


def measure(python: str, name: str, seconds: float, skip: float) -> tuple[str, bool]:
    version = subprocess.check_output([python, "-V"], text=True).split()[1]
    needs = ",".join(["sys", *jobs.JOBS[getattr(jobs, name)]])
    if subprocess.run([python, "-c", f"import {needs}"], capture_output=True).returncode:
        return f"| {name} | {version} | not run: it needs {needs[4:]} | | | |", True
    with tempfile.TemporaryDirectory() as folder:
        run = [sys.executable, "-m", "mlprobe", "run", "-o", folder, "--"]
        job = [python, jobs.__file__, name, str(seconds), str(skip)]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(run + job, capture_output=True, check=True, env=environment)
        recording = read(next(Path(folder).glob("*.mlprobe")))
        summary = json.loads(Path(folder, "summary.json").read_text())
    truth = json.loads(done.stdout)
    shares = {int(line): share for line, share in truth["shares"].items()}
    seen = sampled_shares(recording, set(shares), truth["start"], truth["end"])
    points = 100 * max(abs(seen[line] - share) for line, share in shares.items())
    listed = Counter()
    for row in summary["lines"]:
        listed[row["line"]] += row["share"] * jobs.__file__.endswith(row["file"])
    in_summary = 100 * max(abs(listed[line] - share) for line, share in shares.items())
    if name in NESTED:
        in_summary = 0
    windows = recording["stack_windows"]
    windows = windows[windows.t_us >= (truth["start"] - recording.header.started_at) * 1e6]
    rate = windows.taken.sum() / max(windows.span_us.sum(), 1) * 1e6
    warned = any(s["name"] == "python_stacks" and s["state"] != "ok" for s in summary["sensors"])
    excused = warned and not windows.direct.any()
    cells = [name, version, f"{points:.1f}", "" if name in NESTED else f"{in_summary:.1f}"]
    row = " | ".join(["", *cells, f"{rate:.0f}", "yes" if warned else "no", ""]).strip()
    return row, max(points, in_summary) <= MOST_POINTS or excused


def main() -> None:
    names = [job.__name__ for job in jobs.JOBS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(names))
    parser.add_argument("--python", action="append", help="an interpreter for the jobs")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--skip", type=float, default=0, help="seconds to run before those")
    parser.add_argument("--at-once", type=int, default=1)
    options = parser.parse_args()
    trials = [
        (p, name) for p in options.python or [sys.executable] for name in options.jobs or names
    ]
    print("| Job | Python | Worst line, points | In the summary | Stacks a second | Warned |")
    print("| --- | --- | --- | --- | --- | --- |")
    misses = 0
    with ThreadPoolExecutor(options.at_once) as pool:
        for row, met in pool.map(lambda t: measure(*t, options.seconds, options.skip), trials):
            print(row, flush=True)
            misses += not met
    sys.exit(f"{misses} missed {MOST_POINTS:g} points, with no warning." if misses else 0)


main()

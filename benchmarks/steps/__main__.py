"""Sets the steps that mlprobe counts against each job's own record, as in results.csv.

    python -m benchmarks.steps [--python PYTHON] [--attach] [SHAPE[:STEPS:PAUSE_S]...]

The shapes are the functions of jobs.py. `--python` is the interpreter that has the framework.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import mlprobe
from mlprobe.recording.reader import read

JOBS = Path(__file__).with_name("jobs.py")
MLPROBE = [sys.executable, "-m", "mlprobe"]
LIMITS = {"count": 0.01, "median": 0.03, "window": 0.03, "sections": 0.03}
# From 2 ms to 10 s.
DEFAULT = (
    "plain_for:3000:0.0015 plain_for:200:0.03 plain_for:20:0.5 plain_for:4:10"
    " plain_while:3000:0.0015 plain_epochs:3000:0.0015 marked:3000:0.0015"
    " torch_loader:4000:0 torch_loader:200:0.04"
    " torch_loader:4:10 torch_accumulation:400:0 torch_two_passes:3000:0 torch_uncountable:4000:0"
    " torch_every_fourth:1000:0"
    " lightning:2000:0 transformers:800:0 jax:3000:0.001 tensorflow:3000:0.001 keras:3000:0.001"
    " xgboost:3000:0.001 lightgbm:3000:0.001 spark:40:0.05 spark_jobs:40:0.05"
    " torch_slow_step:10000:0 plain_slow_step:10000:0.005 empty:1000000:0"
)


def record(python, shape, steps, pause_s, attach, folder):
    job = [str(JOBS), shape, steps, pause_s, str(folder / "own.jsonl")]
    if shape == "torch_slow_step":
        job = ["-m", "torch.distributed.run", "--nproc-per-node=2", *job]
    options = ["--without", "report", "-o", str(folder)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": (folder / "stderr").open("w")}
    quiet["env"] = os.environ | {"OMP_NUM_THREADS": "1", "PYSPARK_PYTHON": python}
    if not attach:
        subprocess.run([*MLPROBE, "run", *options, "--", python, *job], **quiet)
        return
    with subprocess.Popen([python, *job], **quiet) as process:
        while not (folder / "own.jsonl.began").exists() and process.poll() is None:
            time.sleep(0.05)
        subprocess.run([*MLPROBE, "attach", *options, str(process.pid)], **quiet)


def errors(summary, own, origin):
    """The job's record is cut to what followed `origin`."""
    steps, training = summary["steps"], summary["training"]
    times_s = [end - start for start, end in own["steps"] if start >= origin]
    length_s = own["ended_at"] - max(own["started_at"], origin)
    count = own.get("count", len(times_s))
    found = {
        "count": steps["count"] / count - 1,
        "window": (training["end_s"] - training["start_s"]) / length_s - 1,
    }
    if times_s:
        found["median"] = steps["median_s"] / median(times_s) - 1
    if own["sections"]:
        misses = (
            summary["sections"][name] - sum(max(b - max(a, origin), 0) for a, b in spans) / length_s
            for name, spans in own["sections"].items()
        )
        found["sections"] = max(misses, key=abs)
    return found


def judge(name, folder, attach):
    if not (folder / "own.jsonl").exists():
        return False, f"{name}: the job failed.\n{(folder / 'stderr').read_text()[-1500:]}"
    own = json.loads((folder / "own.jsonl").read_text().splitlines()[0])
    summary = mlprobe.load(folder).summary
    if not (steps := summary["steps"]):
        return False, f"{name}: no steps. {summary['steps_reason']}"
    recording = read(next(folder.glob("*.mlprobe")))
    attached_at = recording.header.started_at + recording["ticks"].t_us.iloc[0] / 1e6
    found = errors(summary, own, attached_at if attach else 0)
    misses = [key for key, error in found.items() if abs(error) > LIMITS[key]]
    words = [f"{key} {error:+.1%}" for key, error in found.items()]
    if "slow" in own:
        slowest = [{key: step[key] for key in own["slow"]} for step in steps["slowest"][:1]]
        words.append(f"slowest {slowest}")
        misses += ["slowest"] * (slowest != [own["slow"]])
    if "count" in own:
        size = sum(path.stat().st_size for path in folder.glob("*.mlprobe"))
        # The first half minute has a larger budget.
        cost = recording["cost"].query("t_us > 35e6")
        cores = np.ptp(cost.agent_cpu_us + cost.samplers_cpu_us) / np.ptp(cost.t_us)
        words.append(
            f"{size / 1e6 * 3600 / summary['wall_s']:.1f} MB an hour, {cores:.2%} of a core"
        )
    misses += [
        f["kind"] for f in summary["findings"] if f["kind"].startswith(("slowing", "memory"))
    ]
    what = f"{steps['count']} x {steps['unit']} of {steps['median_s'] * 1000:.4g} ms"
    missed = f"  MISSED: {', '.join(misses)}" * bool(misses)
    return not misses, f"{name}: {what}; {', '.join(words)}{missed}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=DEFAULT.split())
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--attach", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder to keep the recordings in")
    args = parser.parse_args()
    known = {case.partition(":")[0]: case for case in reversed(DEFAULT.split())}
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for case in (known.get(case, case) for case in args.cases):
            folder = (args.keep or Path(scratch)) / case.replace(":", "-")
            if not folder.exists():
                folder.mkdir(parents=True)
                record(args.python, *case.split(":"), args.attach, folder)
            right, line = judge(case, folder, args.attach)
            results.append(right)
            print(line, flush=True)
    sys.exit(not all(results))


if __name__ == "__main__":
    main()

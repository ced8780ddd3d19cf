"""mlprobe's peak memory for forked loaders, against the kernel's proportional set size (PSS).

    python -m benchmarks.peak_memory [--mlprobe PROGRAM] [NAME...]
    python -m benchmarks.peak_memory --cost

`held` is the anonymous and shared part of PSS, which mlprobe measures. `PSS` adds mapped files.
It exits with 1 if the summary or `predict` is more than 15% from `held`.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import mlprobe
from mlprobe.agents.kernel import pages

JOB = Path(__file__).parents[1] / "tests" / "jobs" / "forked_loaders.py"
CASES = {
    "1_fork": "--forks 1 --items 3000000",
    "8_forks": "--forks 8 --items 3000000",
    "100_forks": "--forks 100 --items 150000",
    "1_large_fork": "--forks 1 --items 3000000 --array 1500",
    "8_large_forks": "--forks 8 --items 3000000 --array 1500",
    "100_large_forks": "--forks 100 --items 150000 --array 1000",
    "8_read_a_third": "--forks 8 --items 3000000 --read 0.33",
    "8_shuffled": "--forks 8 --items 3000000 --read 0.01 --shuffle",
    "100_read_nothing": "--forks 100 --items 3000000 --read 0",
    "parent_reads": "--forks 8 --items 3000000 --read 0 --parent-reads",
    "own_shared_memory": "--forks 8 --items 1000 --own-shared 100",
}
TOLERANCE = 0.15


def measure(program, name, folder):
    """Print its row, and return whether it is within the tolerance."""
    job = [sys.executable, JOB, *CASES[name].split(), "--seconds", "3"]
    run = [program, "run", "--without", "report", "-o", folder, "--", *job]
    kernel = json.loads(subprocess.run(run, capture_output=True, check=True).stdout)
    report = subprocess.run([program, "report", "--json", folder], capture_output=True, check=True)
    summary = json.loads(report.stdout)
    peak_bytes = summary["memory"][0]["peak_bytes"]
    predict = subprocess.run([program, "predict", "--json", folder], capture_output=True)
    figures = [peak_bytes]
    if predict.returncode == 0:  # it refuses a run that trained for under two seconds
        figures += [row["used"] for row in json.loads(predict.stdout)["size"][1:2]]
    errors = [figure / kernel["held_bytes"] - 1 for figure in figures]
    cores = mlprobe.load(folder).tables["nodes"].recording_cpu_s.sum() / summary["wall_s"]
    print(
        f"{name:18} PSS {kernel['pss_bytes'] / 1e6:5.0f} MB, held {kernel['held_bytes'] / 1e6:5.0f}"
        f" MB, mlprobe {peak_bytes / 1e6:5.0f} MB ({errors[0]:+.1%}),"
        f" predict {f'{errors[1]:+.1%}' if errors[1:] else 'refuses'}, recording {cores:.3f} cores",
        flush=True,
    )
    return max(map(abs, errors)) <= TOLERANCE


def print_cost(gigabytes):
    """Of reading one fork. Its mmap calls can wait for as long as one read takes."""
    held = b"x" * int(gigabytes * 1e9)
    if not (pid := os.fork()):
        signal.pause()
    try:
        places = pages.choose_sample(pid, 128).places
        readings = {
            "choosing 128 places": lambda: pages.choose_sample(pid, 128),
            "sampling 32, a read each": lambda: pages.shared_part(places[:32], pid),
            "smaps_rollup, one read": Path(f"/proc/{pid}/smaps_rollup").read_bytes,
        }
        for name, read in readings.items():
            print(f"{len(held) / 1e9:g} GB, {name}: {timeit.timeit(read, number=10) * 100:.2f} ms")
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--mlprobe", default="mlprobe", help="another release, to compare with")
    parser.add_argument("--cost", action="store_true", help="time the reading of one fork instead")
    args = parser.parse_args()
    if args.cost:
        print_cost(0.2)
        print_cost(2)
        return 0
    within = []
    for name in args.names:
        with tempfile.TemporaryDirectory() as folder:
            within.append(measure(args.mlprobe, name, folder))
    return not all(within)


if __name__ == "__main__":
    sys.exit(main())

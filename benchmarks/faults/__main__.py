"""Random faults, bare against wrapped: `python -m benchmarks.faults [--seeds 0:1000]`, as root.

Seeds that are already in the results file are kept, so an interrupted run goes on. It exits with 1
if a fault changed the job or any byte of its folder, went unmentioned, or left something behind.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.faults.trial import try_seed
from tests.harm.conditions import JOBS

_KINDS = ("changed", "files", "silent", "left", "lost", "traceback")


def _seeds(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=_seeds, default=range(1000), metavar="FIRST:END")
    parser.add_argument("--results", type=Path, default=Path("reports/faults.jsonl"))
    parser.add_argument("--at-once", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="then start no more")
    args = parser.parse_args()
    if os.geteuid():
        sys.exit("It needs root, to run each trial as a user of its own.")
    if not os.environ.get("OWN_MOUNTS"):  # for the small disks
        os.execvpe(
            "unshare", ["unshare", "--mount", *sys.orig_argv], os.environ | {"OWN_MOUNTS": "1"}
        )

    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.touch()
    rows = {row["seed"]: row for row in map(json.loads, args.results.read_text().splitlines())}
    deadline = time.monotonic() + args.seconds
    with tempfile.TemporaryDirectory() as name, args.results.open("a", buffering=1) as results:
        place = Path(name)
        place.chmod(0o755)
        subprocess.run(["javac", "-d", place / "classes", JOBS / "Idle.java"], check=True)

        def attempt(seed):
            if time.monotonic() < deadline:
                rows[seed] = try_seed(seed, place)
                results.write(json.dumps(rows[seed]) + "\n")

        with ThreadPoolExecutor(args.at_once) as pool:
            list(pool.map(attempt, [seed for seed in args.seeds if seed not in rows]))
    return summarize([rows[seed] for seed in args.seeds if seed in rows])


def summarize(rows):
    for row in rows:
        for kind, detail in row["problems"].items():
            print(f"seed {row['seed']}, {row['fault']} of a {row['job']} job: {kind}: {detail}")
    for title, key in (("faults", "fault"), ("jobs", "job")):
        counts = Counter(row[key] for row in rows).most_common()
        print(f"{title}: {', '.join(f'{name} {count}' for name, count in counts)}")
    problems = Counter(kind for row in rows for kind in row["problems"])
    missed = sum(not row["struck"] for row in rows)
    print(f"{len(rows)} trials; in {missed} the fault found no process to strike.")
    print(*(f"{k}: {problems[k]}" for k in _KINDS))
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())

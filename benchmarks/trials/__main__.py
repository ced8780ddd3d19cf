"""How often `mlprobe try` calls a job faster than itself, and how often it finds a planted gain.

    python -m benchmarks.trials itself --tries 20
    python -m benchmarks.trials planted --tries 10

Each try adds a row to results.csv.
"""

import argparse
import csv
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
BASELINE_UNITS = 22
VARIANT_UNITS = {"itself": 22, "planted": 20}


def one_try(case, time):
    job = [sys.executable, str(HERE / "job.py")]
    against = shlex.join([*job, str(VARIANT_UNITS[case])])
    flags = ["--json", "--time", time, "--against", against]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "mlprobe", "try", *flags, "--", *job, str(BASELINE_UNITS)]
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    outcome = json.loads(done.stdout)
    (trial,) = outcome["trials"]
    figures = {key: trial[key] for key in ("speedup", "low", "high", "result")}
    pairs, is_faster = len(trial["runs_s"]), bool(outcome["best"])
    return {"case": case, "time": time, "pairs": pairs, **figures, "called_faster": is_faster}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=VARIANT_UNITS)
    parser.add_argument("--tries", type=int, default=10)
    parser.add_argument("--time", default="2min", help="for each try")
    args = parser.parse_args()
    faster = 0
    for _ in range(args.tries):
        row = one_try(args.case, args.time)
        faster += row["called_faster"]
        print(row, flush=True)
        with (HERE / "results.csv").open("a", newline="") as file:
            writer = csv.DictWriter(file, list(row), lineterminator="\n")
            if not file.tell():
                writer.writeheader()
            writer.writerow(row)
    print(f"{args.case}: called faster in {faster} of {args.tries} tries")


if __name__ == "__main__":
    main()

"""Follows the first advice for each job, and sets the time saved against `saved_share`.

    python -m benchmarks.fixes FOLDER [CASE ...]

It needs what recording the corpus needs. Runs that are already in the folder are kept, and analysed
again. With no case named, it writes results.csv.
"""

import argparse
import json
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pandas as pd

import mlprobe
from tests.corpus.case import CASES, CLOCK_FILE
from tests.corpus.record import record

HERE = Path(__file__).parent
FIXES = tomllib.loads((HERE / "fixes.toml").read_text())
TARGET = 0.10
# Two runs of one job differ by about this much here, so less is not a slowdown.
NOISE = 0.03


def training_s(case, folder):
    """By the job's own clock."""
    if not folder.exists() and (problem := record(case, folder)):
        sys.exit(f"{case.name}: {problem}")
    notes = map(json.loads, (folder / CLOCK_FILE).read_text().splitlines())
    return max(note["ended_at"] - note["started_at"] for note in notes)


def following(case, fix):
    return replace(
        case,
        job=f"{case.job.replace(*fix.get('swap', ('', '')))} {fix.get('job', '')}",
        lab=fix.get("lab", case.lab),
        beside=None if fix.get("alone") else case.beside,
    )


def trial(name, folder):
    case, fix = CASES[name], FIXES[name]
    before_s = training_s(case, folder / name / "before")
    after_s = training_s(following(case, fix), folder / name / "after")
    summary = mlprobe.load(folder / name / "before").summary
    verdict = summary["verdict"]
    finding = {} if verdict["finding"] is None else summary["findings"][verdict["finding"]]
    row = {
        "case": name,
        "finding": finding.get("kind"),
        "as_worded": verdict["remedy"] == fix["remedy"],
        "before_s": round(before_s, 2),
        "after_s": round(after_s, 2),
        "saved": round(1 - after_s / before_s, 3),
        "saved_share": finding.get("saved_share"),
    }
    print(*row.values(), "" if row["as_worded"] else verdict["advice"], flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*")
    args = parser.parse_args()
    table = pd.DataFrame(trial(name, args.folder) for name in args.cases or FIXES)
    if not args.cases:
        table.to_csv(HERE / "results.csv", index=False)
    errors = (table.saved_share.astype(float) - table.saved).abs().dropna()
    slower = table.case[table.saved < -NOISE].tolist()
    print(
        f"{table.as_worded.sum()} of {len(table)} fixes were applied as worded. Made slower:"
        f" {slower or 'none'}. {len(errors)} have a saved_share, off by {errors.median():.1%} of"
        f" training at the median and {errors.max():.1%} at worst."
    )
    sys.exit(bool(slower or not table.as_worded.all() or errors.median() > TARGET))


if __name__ == "__main__":
    main()

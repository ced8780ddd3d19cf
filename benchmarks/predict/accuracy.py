"""Predicts 6 and 8 lab workers on all of the data from 1 to 3 on a part, beside Ernest's model.

    python -m benchmarks.predict.accuracy [--record FOLDER]

Without --record, the runs are those kept in measured/.
"""

import argparse
import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from benchmarks.predict.jobs import JOBS
from benchmarks.predict.recording import MEASURED, record_missing
from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.importers.sheets import Timing
from mlprobe.predict import ernest
from mlprobe.predict.forecast import forecast
from mlprobe.predict.recorded import timing_of

TARGET = 0.12
KEPT = MEASURED / "scaling.jsonl"


def record(folder):
    runs = [(job, size, job.run(folder, *size)) for job in JOBS for size in job.sizes]
    # The largest are the hardest to fit in beside others.
    record_missing(sorted((run for *_, run in runs), key=lambda run: -run.workers))
    lines = []
    for job, (_, fraction), run in runs:
        timing = timing_of(analyze_paths([run.folder]), fraction)
        timing = replace(timing, parts={name: round(s, 3) for name, s in timing.parts.items()})
        row = {"job": job.name, "train_s": run.result["train_s"], "timing": asdict(timing)}
        lines.append(json.dumps(row) + "\n")
    KEPT.write_text("".join(sorted(lines)))


def kept_runs(job):
    """Each run's timing, with the training time by the trainer's own clock."""
    rows = map(json.loads, KEPT.read_text().splitlines())
    return [(Timing(**row["timing"]), row["train_s"]) for row in rows if row["job"] == job.name]


def judged(job):
    runs = kept_runs(job)
    small = [(timing, train_s) for timing, train_s in runs if timing.fraction < 1]
    large = [(timing, train_s) for timing, train_s in runs if timing.fraction == 1]
    large.sort(key=lambda run: run[0].workers)
    counts = [timing.workers for timing, _ in large]
    predictions = forecast([timing for timing, _ in small], counts)["predictions"]
    ernest_training = ernest.fit([replace(timing, wall_s=train_s) for timing, train_s in small])
    for (timing, train_s), row in zip(large, predictions, strict=True):
        yield {
            "job": job.name,
            "workers": timing.workers,
            "wall_s": timing.wall_s,
            **{key: row[key] for key in ("low_s", "high_s")},
            "error": row["wall_s"] / timing.wall_s - 1,
            "ernest": row["ernest_s"] / timing.wall_s - 1,
            "train_s": train_s,
            "train_error": (row["wall_s"] - row["parts_s"]["start_up"]) / train_s - 1,
            "train_ernest": ernest_training.wall_s(timing.workers)[0] / train_s - 1,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--record", type=Path, metavar="FOLDER", help="run the jobs in the lab")
    if folder := parser.parse_args().record:
        record(folder)
    table = pd.DataFrame(row for job in JOBS for row in judged(job))
    errors = ["error", "ernest", "train_error", "train_ernest"]
    formats = dict.fromkeys(errors, "{:+.1%}".format)
    print(table.to_string(index=False, formatters=formats, float_format="{:.1f}".format))
    medians = table[errors].abs().median()
    inside = table.wall_s.between(table.low_s, table.high_s).sum()
    print(
        f"Median error: {medians.error:.1%}, and Ernest's {medians.ernest:.1%}. Of training alone:"
        f" {medians.train_error:.1%}, and {medians.train_ernest:.1%}. {inside} of {len(table)} runs"
        " lie in their range."
    )
    sys.exit(bool(medians.error > TARGET))


if __name__ == "__main__":
    main()

"""What changed between two sets of runs. Its keys are a contract: docs/compare.md lists them."""

import math
from collections import Counter
from collections.abc import Callable
from statistics import fmean
from typing import Any

from mlprobe.analyzers.grid import Grid
from mlprobe.analyzers.summary import Summary
from mlprobe.analyzers.vocabulary import Activity, Resource
from mlprobe.compare.noise import ASSUMED_SPREAD, Difference, difference
from mlprobe.errors import MlprobeError
from mlprobe.units import duration, percent

FORMAT = 1
# An activity "accounts for" a change if it is at least this much of it.
_MOST_OF_IT = 0.5


def compare(before: list[Summary], after: list[Summary]) -> dict[str, Any]:
    """Training time is compared, so that a slow import is not a change. Failing that, wall time."""
    runs = [*before, *after]
    measure = "training_s" if all(run.training_s for run in runs) else "wall_s"
    if measure == "wall_s" and not all(run.wall_s for run in runs):
        raise MlprobeError("a run has neither a training time nor a wall time to compare")

    def time_s(run: Summary) -> float:
        return float(getattr(run, measure))

    # Training starts and ends on a bin's edge, which gives two independent rounding errors.
    step_s = max(Grid(0, run.wall_s or 0).step_s for run in runs)
    resolution_s = step_s / math.sqrt(6)

    def change_in(figure: Callable[[Summary], float]) -> Difference:
        return difference([*map(figure, before)], [*map(figure, after)], resolution_s)

    total = change_in(time_s)

    def part(figure: Callable[[Summary], float]) -> dict[str, Any]:
        change = change_in(figure)
        # Without a measured spread, a small part is as uncertain as the whole that it came from.
        margin_s = change.margin if change.measured else max(change.margin, total.margin)
        return {
            "before_s": round(fmean(map(figure, before)), 3),
            "after_s": round(fmean(map(figure, after)), 3),
            "change_s": round(change.estimate, 3),
            "significant": abs(change.estimate) > margin_s,
        }

    def part_of(axis: str, key: str) -> dict[str, Any]:
        return part(lambda run: getattr(run, axis).get(key, 0) * time_s(run))

    axes = {
        axis: {key: part_of(axis, key) for key in map(str, keys)}
        for axis, keys in (("activities", Activity), ("resources", Resource))
    }
    base_s = fmean(map(time_s, before))
    comparison = {
        "format": FORMAT,
        "outcome": _outcome(total),
        "measure": measure,
        "change": round(total.estimate / base_s, 4),
        "change_s": round(total.estimate, 3),
        "low": round((total.estimate - total.margin) / base_s, 4),
        "high": round((total.estimate + total.margin) / base_s, 4),
        "noise": "measured" if total.measured else "assumed",
        "activity": _mover(axes["activities"], total),
        "resource": _mover(axes["resources"], total),
        "before": _side(before, time_s),
        "after": _side(after, time_s),
        **axes,
        "notes": _notes(before, after, total),
    }
    return {"headline": _headline(comparison)} | comparison


def unsound(runs: list[Summary]) -> str | None:
    """Why these runs' times may not be those of the whole job."""
    if failure := next((run.exit_code for run in runs if run.exit_code), None):
        return f"ended with exit code {failure}"
    return None if all(run.complete for run in runs) else "was cut short, or is still going"


def _outcome(total: Difference) -> str:
    if not total.significant:
        return "no_change"
    return "slower" if total.estimate > 0 else "faster"


def _mover(parts: dict[str, dict[str, Any]], total: Difference) -> str | None:
    """The part that moved furthest the way that the whole did."""
    if not total.significant:
        return None
    return max(parts, key=lambda key: parts[key]["change_s"] / total.estimate)


def _side(runs: list[Summary], time_s: Callable[[Summary], float]) -> dict[str, Any]:
    walls_s = [run.wall_s for run in runs if run.wall_s is not None]
    return {
        "times_s": [round(time_s(run), 3) for run in runs],
        "mean_s": round(fmean(map(time_s, runs)), 3),
        "wall_s": None if len(walls_s) < len(runs) else round(fmean(walls_s), 3),
        "bottleneck": Counter(run.verdict.bottleneck for run in runs).most_common(1)[0][0],
    }


def _headline(comparison: dict[str, Any]) -> str:
    what = "Training" if comparison["measure"] == "training_s" else "The run"
    before, after = (duration(comparison[side]["mean_s"]) for side in ("before", "after"))
    if not (activity := comparison["activity"]):
        return f"No change beyond noise: {what.lower()} took {before} before and {after} after."
    more = "more" if comparison["outcome"] == "slower" else "less"
    whole_s, part_s = comparison["change_s"], comparison["activities"][activity]["change_s"]
    name = {"unknown": "time of unknown activity", "gc": "garbage collection", "idle": "idle time"}
    most = "accounts for" if part_s / whole_s >= _MOST_OF_IT else "is the largest part, at"
    amount = "all of it" if abs(part_s) >= abs(whole_s) else duration(abs(part_s))
    return (
        f"{what} takes {percent(abs(comparison['change']))} {more} time, {before} → {after}."
        f" {name.get(activity, activity.replace('_', ' ')).capitalize()} {most} {amount}."
    )


def _notes(before: list[Summary], after: list[Summary], total: Difference) -> list[str]:
    notes = [
        f"A run {side} the change {problem}, so its time may not be the whole job's."
        for side, runs in (("before", before), ("after", after))
        if (problem := unsound(runs))
    ]
    if len({run.worker_count for run in (*before, *after)}) > 1:
        notes.append("The runs do not all have the same number of workers.")
    if not total.measured:
        notes.append(
            f"There are too few runs to measure noise, so at least {percent(ASSUMED_SPREAD)} a run"
            " is assumed. Give a folder of three or more on each side."
        )
    return notes

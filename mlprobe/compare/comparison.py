"""What changed between two sets of runs. Its keys are a contract: docs/compare.md lists them."""

from collections import Counter
from statistics import fmean
from typing import Any

from mlprobe.analyzers.summary import Steps, Summary
from mlprobe.compare import cautions
from mlprobe.compare.change import Measure, change_of
from mlprobe.compare.headline import headline
from mlprobe.errors import MlprobeError

FORMAT = 1


def compare(
    before: list[Summary],
    after: list[Summary],
    by: str | None = None,
    names: tuple[str, str] = ("the first run", "the second"),
) -> dict[str, Any]:
    """`by` is "step" or "time". By default steps or their samples decide, if all runs have them.

    Time is that of training, so that a slow import is not a change. Failing that, wall time.
    """
    runs = [*before, *after]
    measure = "training_s" if all(run.training_s for run in runs) else "wall_s"
    if measure == "wall_s" and not all(run.wall_s for run in runs):
        raise MlprobeError("a run has neither a training time nor a wall time to compare")
    if (no_steps := cautions.why_not_by_step(before, after)) and by == "step":
        raise MlprobeError(f"cannot compare by the step: {no_steps}.")
    if no_steps and not by and any(run.is_trace for run in runs):
        raise MlprobeError(
            f"a trace has only part of its run, and cannot be compared by the step: {no_steps}.\n"
            "Give traces with steps on both sides, or `--by time` if both do the same work."
        )
    if no_steps and not by and all(run.steps for run in runs) and cautions.unlike_steps(runs):
        raise MlprobeError(
            f"cannot compare unlike steps: {no_steps}, and not every run has its samples counted.\n"
            "Give `--by time` if both sides do the same work in all, or record both with the same"
            " `--step FILE:LINE`."
        )
    whole = change_of(Measure(lambda run: float(getattr(run, measure)), 3), before, after)
    for side, some in (("before", before), ("after", after)):
        whole[side] |= _about(some)
    comparison = {
        "format": FORMAT,
        "measure": measure,
        "judged_by": "time" if no_steps or by == "time" else "step",
        **whole,
        "per_step": None if no_steps else _per_step(before, after),
    }
    comparison["notes"] = cautions.notes(before, after, comparison)
    return {"headline": headline(judged(comparison), comparison, names)} | comparison


def judged(comparison: dict[str, Any]) -> dict[str, Any]:
    """The change that the headline and the gate go by."""
    return dict(comparison["per_step"] if comparison["judged_by"] == "step" else comparison)


def _steps(run: Summary) -> Steps:
    assert run.steps
    return run.steps


def _per_step(before: list[Summary], after: list[Summary]) -> dict[str, Any]:
    """By the mean, which unlike the median takes in checkpoints, and is the sum of its parts."""
    by_sample = cautions.needs_samples(before, after)

    def per_s(run: Summary) -> float:
        return (_steps(run).samples_per_s or 0) if by_sample else _steps(run).per_s

    def count(run: Summary) -> float:
        return _steps(run).count * per_s(run) / _steps(run).per_s

    change = change_of(Measure(lambda run: 1 / per_s(run), 9, count), before, after)
    for side, some in (("before", before), ("after", after)):
        change[side]["count"] = round(fmean(map(count, some)))
    return {"unit": "sample" if by_sample else _steps(before[0]).unit} | change


def _about(runs: list[Summary]) -> dict[str, Any]:
    walls_s = [run.wall_s for run in runs if run.wall_s is not None]
    return {
        "wall_s": None if len(walls_s) < len(runs) else round(fmean(walls_s), 3),
        "bottleneck": Counter(run.verdict.bottleneck for run in runs).most_common(1)[0][0],
        "command": next((run.processes[0].command for run in runs if run.processes), None),
    }

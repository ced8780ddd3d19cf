"""What may make a comparison unfair."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from mlprobe.analyzers.summary import Summary
from mlprobe.analyzers.vocabulary import Unit
from mlprobe.compare.noise import ASSUMED_SPREAD
from mlprobe.units import brief, percent, size

# Counts from outside agree to within this, and so are taken to be equal.
_SAME_COUNT = 0.02
# An epoch's last step may have fewer backward passes, which moves their mean a little.
_SAME_PASSES = 1.2
# Control traffic varies from run to run. A model or a batch of another size changes more.
_SAME_BYTES, _FEW_BYTES = 0.2, 10_000


def unsound(runs: list[Summary]) -> str | None:
    """Why these runs' times may not be those of the whole job."""
    if any(node.oom_kill for run in runs for node in run.memory):
        return "ran out of memory"
    if failure := next((run.exit_code for run in runs if run.exit_code), None):
        return f"ended with exit code {failure}"
    return None if all(run.complete for run in runs) else "was cut short, or is still going"


def why_not_by_step(before: list[Summary], after: list[Summary]) -> str | None:
    for side, runs in (("before", before), ("after", after)):
        if not all(run.steps and run.steps.count > 0 and run.steps.per_s > 0 for run in runs):
            return f"a run {side} the change has no count of steps"
    return None if needs_samples(before, after) else unlike_steps([*before, *after])


def unlike_steps(runs: list[Summary]) -> str | None:
    """How it shows that a step of one run is not the work of another's."""
    steps = [run.steps for run in runs if run.steps]
    if len(units := sorted({one.unit for one in steps})) > 1:
        return f"one run counts each {units[0]}, and another each {units[1]}"
    passes = [one.passes_per_step for one in steps if one.passes_per_step]
    if passes and units != [Unit.MARK] and max(passes) > _SAME_PASSES * min(passes):
        fewest = "1 backward pass" if min(passes) == 1 else f"{min(passes):g} backward passes"
        return f"a step has {fewest} in one run, and {max(passes):g} in another"
    return None


def needs_samples(before: list[Summary], after: list[Summary]) -> bool:
    """Whether every run has samples, and a step is not the same number of them on both sides."""
    was, now = (
        [(run.steps.samples_per_s or 0) / run.steps.per_s for run in runs if run.steps]
        for runs in (before, after)
    )
    same = math.isclose(fmean(was), fmean(now), rel_tol=_SAME_COUNT)
    return min(was + now) > 0 and (not same or bool(unlike_steps([*before, *after])))


def notes(before: list[Summary], after: list[Summary], comparison: dict[str, Any]) -> list[str]:
    found = [
        f"A run {side} the change {problem}, so its time may not be the whole job's."
        for side, runs in (("before", before), ("after", after))
        if (problem := unsound(runs))
    ]
    if len({run.workers for run in (*before, *after)}) > 1:
        found.append("The runs do not all have the same number of workers.")
    found += _of_the_work(before, after, comparison)
    if comparison["noise"] == "assumed":
        found.append(
            f"There are too few runs to measure noise, so at least {percent(ASSUMED_SPREAD)} a run"
            " is assumed. Give a folder of three or more on each side."
        )
    return found


def _of_the_work(
    before: list[Summary], after: list[Summary], comparison: dict[str, Any]
) -> Iterator[str]:
    commands = [comparison[side]["command"] for side in ("before", "after")]
    signs = []
    if all(commands) and commands[0] != commands[1]:
        signs.append("the commands differ")
    if not (per_step := comparison["per_step"]):
        if signs or any(run.steps for run in (*before, *after)):
            yield (
                f"Whole times are compared, because {why_not_by_step(before, after)}."
                f" Check that both sides do the same work{''.join(f': {s}' for s in signs)}."
            )
        return
    was, now = (per_step[side]["count"] for side in ("before", "after"))
    counts_differ = not math.isclose(was, now, rel_tol=_SAME_COUNT)
    if comparison["judged_by"] == "time":
        if counts_differ:
            yield f"The runs may not do the same work: they counted {was:,} and {now:,}."
        return
    if per_step["unit"] == "sample":
        yield "A step is not the same work on both sides, so the time for each sample is compared."
        return

    def means(figure: str) -> list[float]:
        return [fmean(getattr(run.steps, figure) or 0 for run in side) for side in (before, after)]

    if counts_differ:
        signs.append(f"there were {was:,} steps and then {now:,}")
    moved = means("bytes_per_step")
    if not math.isclose(*moved, rel_tol=_SAME_BYTES, abs_tol=_FEW_BYTES):
        signs.append(f"each exchanged {size(moved[0])} and then {size(moved[1])}")
    if signs and not all(means("samples_per_s")):
        yield (
            f"The work in a step may differ: {', and '.join(signs)}. If the batch size changed,"
            " use --by time."
        )
    medians_s = means("median_s")
    unmoved = math.isclose(*medians_s, rel_tol=ASSUMED_SPREAD)
    if per_step["outcome"] != "no_change" and unmoved:
        yield (
            f"The median step is still {brief(medians_s[1])}, so the change is in a few slow steps,"
            " such as the first ones or checkpoints."
        )

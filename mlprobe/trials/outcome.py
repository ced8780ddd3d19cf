"""What the trials showed. This is what `mlprobe try --json` prints, and all that its views get."""

import re
import statistics

import msgspec

from mlprobe.analyzers.platforms.parsed_arguments import as_flags
from mlprobe.analyzers.platforms.trial import Candidate, Way
from mlprobe.analyzers.vocabulary import Effect
from mlprobe.recording.masking.labels import mask_message
from mlprobe.trials.checks import Result
from mlprobe.trials.search import Search
from mlprobe.trials.variant import BASELINE, Failure, Run, Variant
from mlprobe.trials.window import Window


class Baseline(msgspec.Struct, frozen=True):
    step_s: float | None = None
    unit: str | None = None
    warm_up_steps: int | None = None
    timed_steps: int | None = None
    warm_up_s: float | None = None
    runs_s: list[float] = []  # each run's `step_s`


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    remedies: list[str]  # empty for the user's own variant
    speedup: float | None
    low: float | None
    high: float | None
    result: Result
    change: str
    effect: Effect | None
    failure: Failure | None
    reason: str | None  # of a failure, or of a result that is neither `same` nor `close`
    confirmed: bool  # its figures come from runs that had no part in choosing it
    runs_s: list[float]
    extra_warm_up_s: float | None
    repaid_after_steps: int | None


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    command: list[str]
    baseline: Baseline = Baseline()
    trials: list[Trial] = []
    best: Trial | None = None
    bottleneck: str | None = None  # the profile's headline
    interrupted: bool = False
    wall_s: float = 0.0
    notes: list[str] = []


def baseline_of(search: Search, window: Window) -> Baseline:
    times = _times(search.runs[BASELINE])
    warm_ups = [run.warm_up_s for run in search.runs[BASELINE] if run.warm_up_s]
    return Baseline(
        _rounded(statistics.geometric_mean(times)) if times else None,
        window.unit,
        window.first,
        window.last - window.first,
        _rounded(statistics.median(warm_ups)) if warm_ups else None,
        times,
    )


def trial_of(search: Search, variant: Variant) -> Trial:
    failed, check = search.failed_run(variant), search.check(variant)
    found = None if failed else search.speedup(variant)
    interval = found[0].interval(found[1]) if found else None
    run = search.runs[variant][0]
    effects = [change.effect for change in variant.changes]
    extra_s = search.extra_warm_up_s(variant)
    return Trial(
        remedies=[change.remedy for change in variant.changes],
        speedup=_rounded(found[0].value) if found else None,
        low=_rounded(interval[0]) if interval else None,
        high=_rounded(interval[1]) if interval else None,
        result=Result.UNCHECKED if failed else check.result,
        change=mask_message(variant.command)
        if variant.command
        else "\n".join(to_paste(change, run) for change in variant.changes),
        effect=max(effects, key=list(Effect).index, default=None),
        failure=failed.failure if failed else None,
        reason=failed.reason if failed else check.reason or None,
        confirmed=sum(len(pair) == 2 for pair in search.pairs.get(variant, ())) > 1,
        runs_s=_times(search.runs[variant]),
        extra_warm_up_s=None if extra_s is None else round(extra_s, 2),
        repaid_after_steps=None if failed else search.repaid_after(variant),
    )


def to_paste(change: Candidate, run: Run) -> str:
    """The remedy's own code, with the lines at which the hook applied it."""
    places = ", ".join(run.places.get(change, ()))
    lines = list(change.notes)
    for piece in change.pieces:
        comment = piece.comment
        if places and piece.way is Way.BEFORE_LOOP and comment.startswith("Before"):
            comment += f", which trains at {places}"
        elif places and piece.way not in (Way.AT_TOP, Way.SHELL, Way.BEFORE_LOOP):
            comment = re.sub(r" at \S+:\d+$", "", comment) + f" at {places}"
        lines.append(f"# {comment}:\n{piece.code}" if piece.code else f"# {comment}.")
    if overruled := run.overruled.get(change):
        lines.append(
            f"# The job sets that itself, so set the same value at {', '.join(overruled)}."
        )
    code = "\n".join(lines)
    return as_flags(code) if change in run.parsed else code


def _times(runs: list[Run]) -> list[float]:
    return [_rounded(run.step_s) for run in runs if run.step_s]


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")

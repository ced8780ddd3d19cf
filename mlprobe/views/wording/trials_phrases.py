"""The outcome of trials in words, for the terminal and the page."""

from mlprobe.analyzers.vocabulary import Effect
from mlprobe.trials.checks import Result
from mlprobe.trials.outcome import Outcome, Trial
from mlprobe.units import brief, duration, plural

_LEARNING = {
    Result.SAME: "Its losses are the baseline's.",
    Result.CLOSE: "Its losses differ no more than rounding or another random order would explain.",
}
# Start-ups differ by this much from one run to the next.
_NOTICED_S = 5.0


def name(trial: Trial) -> str:
    return " + ".join(trial.remedies) or "your variant"


def speedup(trial: Trial) -> str:
    return "–" if trial.speedup is None else f"{trial.speedup:.2f}×"


def interval(trial: Trial) -> str:
    if trial.low is None or trial.high is None:
        return ""
    return f"{trial.low:.2f} to {trial.high:.2f}" if trial.high < 100 else "too few runs"


def status(trial: Trial) -> str:
    return (trial.failure or trial.result).replace("_", " ")


def is_faulty(trial: Trial) -> bool:
    return bool(trial.failure) or trial.result is Result.DIFFERENT


def ranked(outcome: Outcome) -> list[Trial]:
    def rank(trial: Trial) -> tuple[bool, bool, float]:
        return trial != outcome.best, is_faulty(trial), -(trial.speedup or 0)

    return sorted(outcome.trials, key=rank)


def headline(outcome: Outcome) -> str:
    if best := outcome.best:
        how = f"with {name(best)}" if best.remedies else "as your variant"
        return f"The job runs {best.speedup:.2f} times as fast {how}."
    if not outcome.trials:
        if outcome.interrupted or not outcome.baseline.step_s:
            return "Nothing was measured yet."
        return "The profile shows no remedy that a trial can apply."
    last = outcome.trials[-1]
    if last.remedies:
        return "No remedy was shown to make the job faster."
    if last.failure:
        return "Your variant did not get through the baseline's work."
    if last.result is Result.DIFFERENT:
        return "Your variant learns something else."
    if last.speedup and last.high and last.high < 1:
        return f"Your variant is slower: it takes {1 / last.speedup:.2f} times as long."
    return "Your variant was not shown to be faster."


def facts(outcome: Outcome) -> list[str]:
    baseline, best = outcome.baseline, outcome.best
    lines = []
    if best and best.speedup and baseline.step_s:
        lines.append(
            f"Each {baseline.unit} takes {brief(baseline.step_s / best.speedup)} in place of"
            f" {brief(baseline.step_s)}. The 95% interval is {interval(best)} times."
        )
        lines.append(_LEARNING.get(best.result) or best.reason or "")
        if best.effect is Effect.CHANGES:
            lines.append("It can change what the model learns in ways that a short run hides.")
    elif baseline.step_s:
        lines.append(f"In the baseline, each {baseline.unit} takes {brief(baseline.step_s)}.")
    hopeful = [t for t in outcome.trials if (t.speedup or 0) > 1.05 and not is_faulty(t)]
    if hopeful and not best:
        lines.append("A gain that is shown below may be noise. More --time would tell.")
    if baseline.warm_up_s and baseline.timed_steps and baseline.warm_up_steps:
        lines.append(
            f"Each run timed {plural(baseline.timed_steps, 'step')}. Start-up and"
            f" {plural(baseline.warm_up_steps, 'step')} of warm-up, {duration(baseline.warm_up_s)},"
            " are left out."
        )
    return list(filter(None, lines))


def remark(trial: Trial) -> str:
    sentences = [trial.reason if is_faulty(trial) else None]
    if not trial.failure and (trial.extra_warm_up_s or 0) > _NOTICED_S:
        repaid = trial.repaid_after_steps
        sentences.append(
            f"It starts {duration(trial.extra_warm_up_s or 0)} later"
            + (f", which {plural(repaid, 'step')} repay." if repaid else ".")
        )
    return " ".join(filter(None, sentences))


def to_paste(outcome: Outcome) -> list[tuple[str, str]]:
    """Each part of the best change, under a title that says what it bought alone."""
    best = outcome.best
    if not best or not best.remedies:
        return []
    parts = [
        (f"{name(alone)}: about {speedup(alone)} alone", alone.change)
        for remedy in best.remedies
        for alone in outcome.trials
        if alone.remedies == [remedy] and f"{alone.change}\n" in f"{best.change}\n"
    ]
    if len(parts) > 1 and "\n".join(change for _, change in parts) == best.change:
        return parts
    return [(f"{name(best)}: {speedup(best)}", best.change)]


def extent(outcome: Outcome) -> str:
    runs = len(outcome.baseline.runs_s) + sum(len(trial.runs_s) for trial in outcome.trials)
    stopped = ", then interrupted" if outcome.interrupted else ""
    return f"{plural(runs, 'timed run')} in {duration(outcome.wall_s)}{stopped}"

"""The outcome of trials as a page."""

import shlex

from mlprobe.trials.outcome import Outcome
from mlprobe.views.html.page import render_page
from mlprobe.views.wording import trials_phrases


def render(outcome: Outcome) -> str:
    times_s = [*outcome.baseline.runs_s, *(s for trial in outcome.trials for s in trial.runs_s)]
    return render_page(
        "trials.html",
        outcome=outcome,
        command=shlex.join(outcome.command),
        words=trials_phrases,
        longest_s=max(times_s, default=1),
    )

"""The first screen's four answers: how fast, what holds it back, what to do, and what that buys.

Every view tells it in these words. Each share is of the workers' time during training.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from mlprobe.analyzers.judge.confidence import NO_VERDICT
from mlprobe.analyzers.summary import FindingRow, Summary, WhatIf
from mlprobe.analyzers.tables import gains
from mlprobe.analyzers.vocabulary import Bottleneck
from mlprobe.units import brief, duration, percent, plural
from mlprobe.views.wording import phrases
from mlprobe.views.wording.spark_phrases import spark_sentence


@dataclass(frozen=True)
class Story:
    speed: list[str]  # the most telling fact first
    spark: str | None  # what Spark ran, and what of it failed
    causes: dict[Bottleneck, float]  # the headline's first. Empty where there is no time to divide
    evidence: list[str]
    doubts: list[str]
    found: FindingRow | None  # the finding that the advice is for
    advice: str | None
    gain: str | None  # of the advice
    what_ifs: list[str]
    others: list[tuple[FindingRow, str]]  # each with its fix and gain, unless that was said before


def story_of(summary: Summary) -> Story:
    verdict, found = summary.verdict, gains.advised(summary)
    what_ifs = [
        f"{row.label} {phrases.saving(row.saved_share or 0)}"
        for row in gains.mildest(summary)
        if not found or not _is_advised(row, found)
    ]
    # The headline has already said that there is no verdict.
    doubts = [doubt for doubt in verdict.doubts if doubt != NO_VERDICT.sentence]
    return Story(
        speed=_speed(summary),
        spark=spark_sentence(summary),
        causes=_causes(summary),
        evidence=[line for line in verdict.evidence if found or line != verdict.reason],
        doubts=[] if summary.is_capture else doubts or verdict.doubts,
        found=found,
        advice=verdict.advice,
        gain=_gain_of(found) if found else None if what_ifs else _no_gain(summary),
        what_ifs=what_ifs,
        others=[*_others(summary, found)],
    )


def _is_advised(row: WhatIf, found: FindingRow) -> bool:
    """The advice's own row, or the removal of a cost that the advice removes whole."""
    if row.remedy:
        return row.remedy == found.remedy
    return not row.factor and percent(row.saved_share or 0) == percent(found.saved_share or 0)


def _others(summary: Summary, found: FindingRow | None) -> Iterator[tuple[FindingRow, str]]:
    said = {(found.remedy, found.at)} if found else set()
    for row in (row for row in summary.findings if row is not found):
        is_new = row.fix and (row.remedy is None or (row.remedy, row.at) not in said)
        yield row, f"{row.fix} {_gain_of(row)}" if is_new else ""
        said.add((row.remedy, row.at))


def _gain_of(finding: FindingRow) -> str:
    if finding.kind == "hang":
        return "The job can go on."
    if percent(finding.saved_share or 0) != percent(0):
        return f"That should save about {percent(finding.saved_share or 0)} of training."
    if finding.cost_s:
        cost = (brief if finding.cost_s < 1 else duration)(finding.cost_s)
        return f"Not predicted. The problem took {cost} of this run."
    return "That saves no time, but keeps the job alive."


def _no_gain(summary: Summary) -> str | None:
    if summary.is_trace:
        return "Not predicted from a trace."
    if gains.trifles(summary):
        return "No change that mlprobe can predict would buy much."
    return next((f"Not predicted. {reason}" for reason in gains.withheld(summary)), None)


def _speed(summary: Summary) -> list[str]:
    if summary.steps:
        return phrases.step_facts(summary.steps)
    if summary.is_capture:
        return []
    stages = [plural(len(summary.stages), "stage")] if summary.stages else ["no steps were counted"]
    if summary.training_s:
        return [f"{duration(summary.training_s)} of training", *stages]
    return [] if summary.wall_s is None else [f"{duration(summary.wall_s)} in all", *stages]


def _causes(summary: Summary) -> dict[Bottleneck, float]:
    if not summary.causes or summary.is_capture or not summary.training_s:
        return {}
    ranked = sorted(
        summary.causes.items(), key=lambda pair: (pair[0] != summary.verdict.bottleneck, -pair[1])
    )
    return {cause: share for cause, share in ranked if percent(share) != percent(0)}

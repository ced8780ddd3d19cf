"""The first screen's four answers: how fast, what holds it back, what to do, and what that buys.

Every view tells it in these words. Each share is of the workers' time during training.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from mlprobe.analyzers.judge.confidence import NO_VERDICT
from mlprobe.analyzers.summary import FindingRow, Summary
from mlprobe.analyzers.tables import gains
from mlprobe.analyzers.tables.breakdown import Breakdown, main_breakdown
from mlprobe.analyzers.vocabulary import Bottleneck, Confidence
from mlprobe.units import brief, duration, percent, plural
from mlprobe.views.wording import phrases
from mlprobe.views.wording.spark_phrases import spark_sentence

# A leak that fills the memory this soon comes first, even if the recorded run ended before that.
_SOON_S = 3600


@dataclass(frozen=True)
class Story:
    alerts: list[str]  # on memory that has run out, or soon will
    went_wrong: bool  # the job failed or hung, and the headline says so
    speed: list[str]  # the most telling fact first
    spark: str | None  # what Spark ran, and what of it failed
    confidence: Confidence | None  # in the headline's cause. It does not cover the advice
    breakdown: Breakdown | None
    evidence: list[str]
    doubts: list[str]
    found: FindingRow | None  # the finding that the advice is for
    advice: str | None
    found_nothing: bool  # the advice only says where the time goes, and what was checked
    gain: str | None  # of the advice
    what_ifs: list[str]
    others: list[tuple[FindingRow, str]]  # each with its fix and gain, unless that was said before

    @property
    def finding(self) -> FindingRow | None:
        """The one that the advice is for, unless an alert has told it."""
        return None if self.found and self.found.message in self.alerts else self.found


def story_of(summary: Summary) -> Story:
    verdict, found = summary.verdict, gains.advised(summary)
    is_hung = bool(found and found.kind == "hang" and verdict.bottleneck is Bottleneck.UNKNOWN)
    has_cause = verdict.bottleneck is not Bottleneck.UNKNOWN and not summary.is_capture
    # The headline has already said that there is no verdict.
    doubts = [doubt for doubt in verdict.doubts if doubt != NO_VERDICT.sentence]
    evidence = [line for line in verdict.evidence if found or line != verdict.reason]
    return Story(
        alerts=[row.message for row in summary.findings if _is_alert(row, found, summary)],
        went_wrong=is_hung or bool(summary.exit_code or summary.restarts),
        speed=_speed(summary),
        spark=spark_sentence(summary),
        confidence=verdict.confidence if has_cause else None,
        breakdown=None if is_hung else main_breakdown(summary),
        evidence=[] if is_hung else evidence,
        doubts=[] if summary.is_capture or is_hung else doubts,
        found=found,
        advice=verdict.advice,
        found_nothing=has_cause and not found,
        gain=_gain_of(found) if found and not is_hung else None,
        what_ifs=[
            f"{row.label} would save {percent(row.saved_share or 0)}"
            for row in gains.alternatives(summary)
        ],
        others=[*_others(summary, found)],
    )


def _is_alert(row: FindingRow, found: FindingRow | None, summary: Summary) -> bool:
    if row.kind != "memory_growth":
        return row.kind == "memory_pressure"
    soonest_s = min((node.full_in_s or math.inf for node in summary.memory), default=math.inf)
    return not phrases.killed(summary) and (row is found or soonest_s <= _SOON_S)


def _others(summary: Summary, found: FindingRow | None) -> Iterator[tuple[FindingRow, str]]:
    said = {(found.remedy, found.at)} if found else set()
    for row in (row for row in summary.findings if row is not found):
        is_new = row.fix and (row.remedy is None or (row.remedy, row.at) not in said)
        saves = percent(row.saved_share or 0)
        gain = f" That should save about {saves}." if saves != percent(0) else ""
        yield row, f"{row.fix}{gain}" if is_new else ""
        said.add((row.remedy, row.at))


def _gain_of(finding: FindingRow) -> str:
    if (saves := percent(finding.saved_share or 0)) != percent(0):
        return f"About {saves} of training time. That is predicted, not measured."
    if finding.cost_s:
        cost = brief(finding.cost_s) if finding.cost_s < 1 else duration(finding.cost_s)
        return f"Not predicted. The problem took {cost} of this run."
    return "No time, but it keeps the job alive."


def _speed(summary: Summary) -> list[str]:
    if summary.steps:
        return phrases.step_facts(summary.steps)
    if summary.is_capture:
        return []
    stages = [plural(len(summary.stages), "stage")] if summary.stages else ["no steps were counted"]
    if summary.training_s:
        return [f"{duration(summary.training_s)} of training", *stages]
    return [] if summary.wall_s is None else [f"{duration(summary.wall_s)} in all", *stages]

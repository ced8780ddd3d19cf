"""Rules over the costs. Each second goes to the first rule that claims it, so costs add up."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.findings import (
    collectives,
    cores,
    costly_collectives,
    differences,
    gpu,
    hang,
    memory,
    network,
    repeats,
    tasks,
)
from mlprobe.analyzers.findings.advice import best, where_time_goes
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import Advice, Finding
from mlprobe.analyzers.findings.path_rule import PathRule
from mlprobe.analyzers.findings.paths import PATH_RULES
from mlprobe.analyzers.findings.to_try import candidates
from mlprobe.analyzers.judge.bottleneck import FEWEST_TICKS
from mlprobe.analyzers.judge.prediction import Change
from mlprobe.analyzers.platforms.remedy import WhatIfRow
from mlprobe.analyzers.platforms.rules import Tag
from mlprobe.analyzers.platforms.trial import Candidate
from mlprobe.analyzers.summary import FindingRow, Verdict, WhatIf

# It is given the costs that are still unclaimed. A function's name is its finding's kind.
Rule = Callable[[Costs, Evidence], Iterable[Finding]]

# The most specific come first. A line that takes long also waits for cores and links, and its own
# remedy saves that time too. So the tests of a resource share out only what no path has claimed.
_OF_TRAINING: tuple[Rule, ...] = (
    hang.hang,
    repeats.fit_per_column,
    repeats.repeated_scan,
    *tasks.OF_BUSY_SLOTS,
    *gpu.TESTS,
    differences.slowing_down,
    *PATH_RULES,
    costly_collectives.costly_collectives,
    *cores.TESTS,
    collectives.slow_collectives,
    *network.TESTS,
    *tasks.OF_IDLE_SLOTS,
    differences.uneven_work,
    differences.straggler,
    gpu.small_batch,
    gpu.full_precision,
)
_OF_SPARK = (
    repeats.fit_per_column,
    repeats.repeated_scan,
    *tasks.OF_BUSY_SLOTS,
    *tasks.OF_IDLE_SLOTS,
)
# These hold even if training never began.
_OF_MEMORY: tuple[Rule, ...] = (memory.memory_pressure, memory.memory_growth)
# Smaller costs are not worth the reader's time.
_SMALLEST_SHARE = 0.05
_AS_ADVISED = WhatIfRow("advice", None, "Following the advice")


def _kind(rule: Rule) -> str:
    return rule.kind if isinstance(rule, PathRule) else rule.__name__


KINDS = {_kind(rule) for rule in (*_OF_TRAINING, *_OF_MEMORY)}


@dataclass(frozen=True)
class Conclusions:
    verdict: Verdict  # with its advice
    findings: list[FindingRow]  # the costliest first
    what_ifs: list[WhatIf]  # of the remedies
    to_try: list[Candidate]


def conclude(evidence: Evidence) -> Conclusions:
    found = sorted(_find_all(evidence), key=lambda one: -_weight(one[1]))
    findings = [finding for _, finding in found]
    first = _first_advice(findings, evidence)
    rows = []
    for kind, finding in found:
        offer = first if first and first[0] is finding else best([finding])
        rows.append(_row(kind, finding, offer[1] if offer else None, evidence))
    return Conclusions(
        _advised(evidence, findings, first),
        rows,
        _what_ifs(findings, first, evidence),
        candidates(findings, evidence),
    )


def _weight(finding: Finding) -> float:
    return math.inf if finding.fatal else finding.costs.share


def _find_all(evidence: Evidence) -> list[tuple[str, Finding]]:
    unclaimed, found = evidence.costs, []
    has_trained = evidence.run.window.length_s and evidence.costs
    for rule in (*_OF_MEMORY, *_OF_TRAINING) if has_trained else _OF_MEMORY:
        if evidence.run.tasks.empty and rule in _OF_SPARK:
            continue  # grouping an empty table is slow
        for finding in list(rule(unclaimed, evidence)):
            if finding.warns or finding.costs.share >= _SMALLEST_SHARE:
                found.append((_kind(rule), finding))
                unclaimed -= finding.costs
    return found


def _first_advice(findings: list[Finding], evidence: Evidence) -> tuple[Finding, Advice] | None:
    if fatal := [finding for finding in findings if finding.fatal]:
        return best(fatal[:1])
    # What is too little for a verdict is too little to act on.
    if evidence.judgement.verdict.reason and evidence.path.ticks < FEWEST_TICKS:
        return None
    return best(finding for finding in findings if finding.costs)


def _advised(
    evidence: Evidence, findings: list[Finding], first: tuple[Finding, Advice] | None
) -> Verdict:
    verdict = evidence.judgement.verdict
    if first:
        finding, advice = first
        return replace(
            verdict,
            advice=advice.text,
            remedy=advice.remedy.id,
            effect=advice.remedy.effect,
            change=advice.change,
            at=advice.place or finding.place,
            finding=next(n for n, one in enumerate(findings) if one is finding),
        )
    if verdict.reason:
        return replace(verdict, advice=verdict.reason)
    text, line = where_time_goes(evidence, found_any=bool(findings))
    return replace(verdict, advice=text, at=line.place if line else None)


def _row(kind: str, finding: Finding, advice: Advice | None, evidence: Evidence) -> FindingRow:
    share = finding.costs.share
    digits = 6 if evidence.run.trace else 3  # a trace may last a few milliseconds
    row = FindingRow(
        kind=kind,
        node=finding.node or None,
        cost_s=round(share * evidence.run.window.length_s, digits) if share else None,
        message=finding.message,
        fix=None,
        stacks=finding.stacks,
        at=finding.place,
        ranks=finding.ranks,
    )
    if not advice:
        return row
    return replace(
        row,
        fix=advice.text,
        saved_share=None if _is_inflated(finding, evidence) else _saved(finding, advice),
        remedy=advice.remedy.id,
        effect=advice.remedy.effect,
        change=advice.change,
    )


def _is_inflated(finding: Finding, evidence: Evidence) -> bool:
    """Tracing adds to the host's time for every call, so a fix saves less than a trace shows."""
    in_python = finding.costs.where(lambda cost: cost.has(Tag.DISPATCHES))
    return bool(evidence.run.trace) and 2 * in_python.share > finding.costs.share


def _saved(finding: Finding, advice: Advice) -> float | None:
    """No remedy saves more than its finding costs."""
    if advice.saved is None:
        return None
    return round(float(min(max(advice.saved, 0), finding.costs.share)), 4)


def _what_ifs(
    findings: list[Finding], first: tuple[Finding, Advice] | None, evidence: Evidence
) -> list[WhatIf]:
    """The first advice always has a row, if its saving is known."""
    offers = [
        (finding, one) for finding in findings for one in finding.options if one and one.what_if
    ]
    if first and not _is_inflated(first[0], evidence):
        offers.insert(0, first)
    rows: dict[Change, WhatIf] = {}
    for finding, advice in offers:
        if saved := _saved(finding, advice):
            name, factor, label = advice.what_if or _AS_ADVISED
            row = evidence.judgement.model.row(Change(name, factor), label, 1 - saved)
            rows.setdefault(Change(name, factor), replace(row, remedy=advice.remedy.id))
    return list(rows.values())

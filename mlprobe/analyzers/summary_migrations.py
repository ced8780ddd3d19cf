"""Turns the summary.json and study.json of an earlier release into today's shapes.

No other module knows of those. A key that is only absent needs nothing here: it takes the default
that stands for "not measured".
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from mlprobe.analyzers.summary import Summary
from mlprobe.analyzers.vocabulary import Role


def summary_from(fields: dict[str, Any]) -> Summary:
    """Raises `msgspec.ValidationError` if these are not the fields of a summary."""
    summary = msgspec.convert(fields, Summary)
    if "finding" not in fields["verdict"]:
        summary = _with_advised_finding(summary)
    if "workers" not in fields:
        workers = (process for process in summary.processes if process.role is Role.WORKER)
        summary = replace(summary, workers=sum(worker.slots or 1 for worker in workers))
    if not any("attempts" in stage for stage in fields.get("stages", [])):
        # What it called tasks were attempts. How many tasks they were at is not known.
        stages = [replace(stage, attempts=stage.tasks, tasks=None) for stage in summary.stages]
        summary = replace(summary, stages=stages)
    return summary


def study_figures_from(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of one run's figures in study.json."""
    summary = summary_from(msgspec.convert(fields.get("summary"), dict[str, Any]))
    # A study now has one figure of traffic, and this second one disagreed with it.
    if summary.steps:
        summary = replace(summary, steps=replace(summary.steps, bytes_per_step=None))
    return {"idle_share": 0.0} | fields | {"summary": summary}


def _with_advised_finding(summary: Summary) -> Summary:
    """Advice had no id, so only its words show its finding, and where it is repeated."""
    advice = summary.verdict.advice
    fixes = [finding.fix for finding in summary.findings]
    verdict = replace(
        summary.verdict,
        finding=fixes.index(advice) if advice and advice in fixes else None,
        evidence=[line for line in summary.verdict.evidence if line != advice],
    )
    findings = [
        replace(finding, fix=None) if finding.fix in fixes[:place] else finding
        for place, finding in enumerate(summary.findings)
    ]
    return replace(summary, verdict=verdict, findings=findings)

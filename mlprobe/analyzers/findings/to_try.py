"""The remedies that `mlprobe try` should run. An experiment needs less certainty than advice."""

import re
from collections.abc import Iterator
from dataclasses import replace

from mlprobe.analyzers import platforms
from mlprobe.analyzers.findings.evidence import Evidence, places
from mlprobe.analyzers.findings.finding import Finding
from mlprobe.analyzers.platforms.remedy import Job, Remedy, Values
from mlprobe.analyzers.platforms.trial import Candidate, Trial, pieces_of
from mlprobe.analyzers.vocabulary import Section

# Even if all of a smaller share were saved, a few runs could not show it.
_LEAST_ROOM = 0.04
# Only for the order: the part of its room that a remedy may save, with and without a finding.
_IF_ADVISED, _IF_NOT = 0.5, 0.05

_Hope = tuple[float, Candidate | None]


def candidates(findings: list[Finding], evidence: Evidence) -> list[Candidate]:
    """The largest hope first, and last those that are slow to start."""
    hopes = sorted(
        [*_advised(findings, evidence.job), *_with_room(evidence)], key=lambda hope: -hope[0]
    )
    distinct = dict.fromkeys(candidate for _, candidate in hopes if candidate)
    return sorted(distinct, key=lambda candidate: candidate.starts_slowly)


def candidate_of(remedy: Remedy, code: str | None, values: Values) -> Candidate | None:
    trial, code = remedy.trial, code or ""
    if not trial or not (pieces := pieces_of(code, trial)):
        return None
    return Candidate(
        remedy.id,
        remedy.effect,
        tuple(pieces),
        trial.holds.format_map(values),
        trial.starts_slowly,
        trial.fits,
        tuple(re.findall(r"(?m)^# `\w+` stands for .*$", code)),
    )


def _advised(findings: list[Finding], job: Job) -> Iterator[_Hope]:
    for finding in findings:
        for advice in filter(None, finding.options):
            hope = finding.costs.share * _IF_ADVISED if advice.saved is None else advice.saved
            _, code = advice.remedy.write(job, advice.values)
            yield hope, candidate_of(advice.remedy, code, advice.values)


def _with_room(evidence: Evidence) -> Iterator[_Hope]:
    if not evidence.costs:
        return
    run, job = evidence.run, evidence.job
    hosts = {node.core_set: node.machine.quota_cores or node.cores for node in run.nodes}
    cores, workers = max(int(sum(hosts.values())), 1), run.worker_count() or 1
    hopeful = (r.id for _, r in platforms.all_remedies() if r.trial and r.trial.shortens)
    for remedy_id in dict.fromkeys(hopeful):
        remedy = platforms.remedy_for(remedy_id, job)
        if not remedy or not (trial := remedy.trial) or (given := trial.values(job)) is None:
            continue
        if (room := _room(trial, evidence)) < _LEAST_ROOM:
            continue
        for count in trial.counts(cores, workers) if trial.counts else [None]:
            values = {**places(None), **given, "count": count}
            if not remedy.is_in_place(job, values):
                # Its sentence may need what only a finding knows.
                _, code = replace(remedy, does="").write(job, values)
                yield room * _IF_NOT, candidate_of(remedy, code, values)


def _room(trial: Trial, evidence: Evidence) -> float:
    return evidence.costs.where(
        lambda cost: any(
            cost.is_in(part)
            if isinstance(part, Section)
            else part in (cost.own.activity, cost.end.activity)
            for part in trial.shortens
        )
    ).share

"""Wording that the terminal, the live view and the report share."""

from mlprobe.analyzers.summary import FindingRow, Steps, Summary, WhatIf
from mlprobe.analyzers.vocabulary import Section
from mlprobe.units import brief, duration, percent, plural, rate, size

_NO_GAIN = "no gain"


def extent(summary: Summary) -> list[str]:
    """How large the run was, how long it took and how it ended, as far as each is known."""
    if summary.packets and summary.is_capture:
        return [plural(summary.packets.count, "packet"), *started(summary)]
    workers, nodes = summary.worker_count, len({process.node for process in summary.processes})
    parts = [f"{plural(workers, 'worker')} on {plural(nodes, 'node')}"] if nodes and workers else []
    trained_s, wall_s = summary.training_s, summary.wall_s
    if trained_s:
        whole = "" if wall_s is None else f" of {duration(wall_s)}"
        parts.append(f"trained {duration(trained_s)}{whole}")
    elif wall_s is not None:
        parts.append(f"ran {duration(wall_s)}")
    if summary.exit_code:
        parts.append(f"exit {summary.exit_code}")
    return parts


def started(summary: Summary) -> list[str]:
    moment = summary.started_at
    return [f"started {moment[:19].replace('T', ' ')} UTC"] if moment else []


def saving(saved_share: float) -> str:
    amount = percent(abs(saved_share))
    if amount == percent(0):
        return _NO_GAIN
    return f"saves {amount}" if saved_share > 0 else f"costs {amount}"


def predictions(summary: Summary) -> list[WhatIf]:
    """The what-ifs that would make a difference, the greatest saving first."""
    given = [row for row in summary.what_if if saving(row.saved_share or 0) != _NO_GAIN]
    return sorted(given, key=lambda row: -(row.saved_share or 0))


def useless_changes(summary: Summary) -> list[str]:
    """A change for the worse was never meant to gain."""
    given = [
        row for row in summary.what_if if row.saved_share is not None and (row.factor or 1) >= 1
    ]
    return [row.label for row in given if saving(row.saved_share or 0) == _NO_GAIN]


def cautions(summary: Summary, notes: list[str]) -> list[str]:
    if summary.complete or summary.is_capture:  # a capture's notes name the file
        return notes
    if killed(summary):
        return [*notes, "The recording ends where memory ran out."]
    return [*notes, "A recording was cut short, or is still growing."]


def place(file: str, line: int) -> str:
    return f"{file.rpartition('/')[2]}:{line}"


def vitals(summary: Summary) -> dict[str, list[str]]:
    """How fast it goes and how much it holds, by title. The most telling facts come first."""
    facts = {
        "Steps": step_facts(summary.steps) if summary.steps else [],
        "Memory": memory_facts(summary),
    }
    return {title: some for title, some in facts.items() if some}


def step_facts(steps: Steps) -> list[str]:
    facts = [f"{plural(steps.count, steps.unit)}, median {brief(steps.median_s)}"]
    if steps.samples_per_s:
        facts.append(f"{rate(steps.samples_per_s)} samples/s")
    facts += [f"{rate(steps.per_s)} a second", f"95% within {brief(steps.p95_s)}"]
    return facts + [f"{size(steps.bytes_per_step or 0)} exchanged in each"] * bool(
        steps.bytes_per_step
    )


def progress(steps: Steps) -> str:
    """For a run that is still going."""
    pace = f"median {brief(steps.median_s)}"
    pace += f", {rate(steps.samples_per_s)} samples/s" if steps.samples_per_s else ""
    if steps.done is None:
        return f"{pace}, for each {steps.unit}"
    if steps.left_s is None:
        return f"{steps.unit} {steps.done:,} · {pace}"
    return (
        f"{steps.unit} {steps.done:,} of {steps.total:,} · {duration(steps.left_s)} left · {pace}"
    )


def memory_facts(summary: Summary) -> list[str]:
    """Of the node that is worst off."""
    for node in summary.memory_worst_first[:1]:
        where = f" on {node.node}" * (len(summary.memory) > 1)
        limit = f"of the {node.limit_of}'s {size(node.limit_bytes)}"
        facts = [f"{size(node.peak_bytes)} at most{where}, {limit}"]
        growing = any(finding.kind == "memory_growth" for finding in summary.findings)
        if growing and node.full_in_s is not None and not node.oom_kill:
            facts.append(f"growing, full in {duration(node.full_in_s)}")
        return facts
    return []


def sections(summary: Summary) -> dict[Section, float]:
    """Empty where no part of the loop was told from the rest."""
    known = summary.sections and percent(summary.sections.get(Section.OTHER, 0)) != percent(1)
    return summary.sections if summary.sections and known else {}


def section_facts(summary: Summary) -> list[str]:
    ranked = sorted(sections(summary).items(), key=lambda pair: -pair[1])
    return [f"{name} {percent(share)}" for name, share in ranked if percent(share) != percent(0)]


def killed(summary: Summary) -> bool:
    return any(node.oom_kill for node in summary.memory)


def findings_in_order(summary: Summary) -> list[FindingRow]:
    """The one whose fix is the advice comes first."""
    return sorted(summary.findings, key=lambda finding: finding.fix != summary.verdict.advice)


def own_advice(summary: Summary) -> str | None:
    """The advice, unless a finding or the evidence says the same."""
    verdict = summary.verdict
    said = (verdict.reason, *(finding.fix for finding in summary.findings))
    return None if verdict.advice in said else verdict.advice


def fix_title(finding: FindingRow) -> str:
    worthwhile = saving(finding.saved_share or 0) != _NO_GAIN
    return f"Fix, to save {percent(finding.saved_share or 0)}" if worthwhile else "Fix"

"""Wording that the terminal, the live view and the report share."""

from collections import defaultdict

from mlprobe.analyzers.summary import LastStack, Steps, Summary
from mlprobe.analyzers.vocabulary import place_of
from mlprobe.units import brief, duration, named_ranks, percent, plural, rate, size
from mlprobe.views.wording import trace_phrases

_ACRONYMS = ("cpu", "gc", "gil", "gpu", "nccl", "rdma")
_TIGHT = 0.5  # of the limit on memory


def extent(summary: Summary) -> list[str]:
    """How large the run was, how long it took and how it ended, as far as each is known."""
    if summary.packets and summary.is_capture:
        return [plural(summary.packets.count, "packet"), *started(summary)]
    if summary.trace and summary.is_trace:
        return trace_phrases.extent(summary.trace)
    workers = summary.workers or 0
    if summary.is_dump:
        return [f"Flight Recorder dumps of a job of {plural(workers, 'rank')}"]
    nodes = len({process.node for process in summary.processes})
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
    return f"saves {amount}" if saved_share > 0 else f"costs {amount}"


def cautions(summary: Summary, notes: list[str]) -> list[str]:
    is_imported = summary.is_capture or summary.is_trace or summary.is_dump
    if summary.complete or is_imported:  # their notes name the file
        return notes
    if killed(summary):
        return [*notes, "The recording ends where memory ran out."]
    what = "The log" if summary.stages and not summary.processes else "A recording"
    return [*notes, f"{what} was cut short, or is still growing."]


def stack_groups(stacks: list[LastStack]) -> list[tuple[str, LastStack]]:
    """Each stack once, with who was in it. The rarest come first, since they hold up the rest."""
    groups = defaultdict(list)
    for last in stacks:
        groups[tuple(last.stack)].append(last)
    return [(_who(group), group[0]) for group in sorted(groups.values(), key=len)]


def _who(group: list[LastStack]) -> str:
    ranks = [last.rank for last in group if last.rank is not None]
    if len(group) > 1 and len(ranks) == len(group):
        return named_ranks(ranks)
    first = group[0]
    parts = [named_ranks(ranks[:1])] if first.rank is not None else []
    parts += [f"pid {first.pid} on {first.node}"] if first.pid else []
    return ", ".join(parts) + (f" and {len(group) - 1} more" if len(group) > 1 else "")


place = place_of  # for the templates


def step_facts(steps: Steps) -> list[str]:
    facts = [f"{plural(steps.count, steps.unit)}, median {brief(steps.median_s)}"]
    if steps.samples_per_s:
        facts.append(f"{rate(steps.samples_per_s)} samples/s")
    facts.append(f"{rate(steps.per_s)} a second")
    if steps.p95_s is not None:
        facts.append(f"p95 {brief(steps.p95_s)}")
    if steps.bytes_per_step:
        facts.append(f"{size(steps.bytes_per_step)} exchanged in each")
    return facts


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
        where = f" on {node.node}" if len(summary.memory) > 1 else ""
        limit = f"of the {node.limit_of}'s {size(node.limit_bytes)}"
        facts = [f"{size(node.peak_bytes)} at most{where}, {limit}"]
        growing = any(finding.kind == "memory_growth" for finding in summary.findings)
        if growing and node.full_in_s is not None and not node.oom_kill:
            facts.append(f"growing, full in {duration(node.full_in_s)}")
        return facts
    return []


def memory_if_tight(summary: Summary) -> list[str]:
    """For the first screen, where plenty of memory is not worth a row."""
    for node in summary.memory_worst_first[:1]:
        if node.peak_bytes >= _TIGHT * node.limit_bytes:
            return memory_facts(summary)
        if node.peak_used_bytes >= _TIGHT * node.limit_bytes:
            first, *rest = memory_facts(summary)
            return [f"{first}. With other programs, {size(node.peak_used_bytes)}", *rest]
    return []


def killed(summary: Summary) -> bool:
    return any(node.oom_kill for node in summary.memory)


def title_of(kind: str) -> str:
    """Of a finding."""
    words = [word.upper() if word in _ACRONYMS else word for word in kind.split("_")]
    return " ".join([words[0][0].upper() + words[0][1:], *words[1:]])

"""Memory that keeps growing, or has run short. Both matter before they have cost any time."""

from collections.abc import Iterator

from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import NOTICEABLE, Finding
from mlprobe.analyzers.judge.memory import Host, oom_kill
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.reduce.model import Process, ProcessLifetime
from mlprobe.analyzers.summary import OomKill
from mlprobe.analyzers.vocabulary import Role, Section
from mlprobe.units import duration, percent, size

# One larger batch or one checkpoint's buffer takes the rest.
_NEARLY_FULL = 0.9


def memory_growth(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    growing = [(h, h.growth) for h in evidence.memory.values() if h.growth and h.growth.lasting]
    # Compiled code piles up for as long as compiling goes on, which has a finding of its own.
    if not growing or evidence.sections[Section.COMPILATION] >= NOTICEABLE:
        return
    host, trend = min(growing, key=lambda one: one[0].full_in_s(one[1]) or 0)
    life = next(iter(host.growers), None)
    run, others = evidence.run, len(growing) - 1
    own = host.trends[life] if life else trend
    message = (
        f"Memory keeps growing: {_named(life, run) if life else f'the job on {host.name}'} went"
        f" from {size(own.first_bytes)} to {size(own.last_bytes)} during training."
    )
    if not host.memory.kill:
        message += (
            f" At {size(trend.bytes_per_s)} a second, {_limit(host)} would be full after another"
            f" {duration(host.full_in_s(trend) or 0)}."
        )
    if others:
        message += f" It grows on {others} more {'node' if others == 1 else 'nodes'}."
    advice = evidence.advise(_growth_remedy(life, run))
    fatal = host.runs_out and not any(one.memory.kill for one in evidence.memory.values())
    yield Finding(unclaimed.times(0), message, [advice], host.name, fatal=fatal, warns=True)


def memory_pressure(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    for host in _worst_first(evidence):
        if finding := _pressure(host, unclaimed, evidence):
            yield finding
            return


def _worst_first(evidence: Evidence) -> list[Host]:
    return sorted(
        evidence.memory.values(),
        key=lambda host: (not host.memory.kill, host.room_bytes / max(host.memory.limit_bytes, 1)),
    )


def _pressure(host: Host, unclaimed: Costs, evidence: Evidence) -> Finding | None:
    run, memory = evidence.run, host.memory
    stalled = unclaimed.at_most(run.rate(memory.stalled))
    fullness = memory.peak_used_bytes / max(memory.limit_bytes, 1)
    remedy = _room_remedy(host)
    if kill := oom_kill(memory, run.grid):
        grower = next((life for life in memory.peaks if life.pid == kill.grew_pid), None)
        message = _killed(kill, grower, host, run)
        if grower in host.growers:
            remedy = _growth_remedy(grower, run)
    elif memory.agent_killed_s is not None:
        message = (
            f"Memory ran out on {host.name} after {duration(memory.agent_killed_s)}, at"
            f" {_limit(host)}. The kernel killed mlprobe's agent first, so the rest is unrecorded."
        )
    elif fullness >= _NEARLY_FULL or stalled.share >= NOTICEABLE:
        message = (
            f"Memory is short on {host.name}: {percent(min(fullness, 1))} of {_limit(host)} was in"
            f" use, {size(memory.peak_bytes)} of it by the job."
        )
        if stalled.share >= 0.01:
            message += f" It waited for memory for {percent(stalled.share)} of training."
        if memory.swapped_bytes:
            message += f" {size(memory.swapped_bytes)} went to swap."
    else:
        return None
    advice = evidence.advise(remedy)
    return Finding(stalled, message, [advice], host.name, fatal=bool(kill), warns=True)


def _killed(kill: OomKill, grower: ProcessLifetime | None, host: Host, run: Run) -> str:
    peaks = host.memory.peaks
    victim = "a process of the job" if kill.pid is None else f"pid {kill.pid}"
    message = (
        f"Out of memory: the kernel killed {victim} on {host.name} after {duration(kill.at_s)}."
        f" The limit was {_limit(host)}."
    )
    if grower and kill.grew_from_bytes is not None and kill.grew_to_bytes is not None:
        span = f"{size(kill.grew_from_bytes)} to {size(kill.grew_to_bytes)}"
        return f"{message} What grew was {_named(grower, run, node=False)}, from {span}."
    if host.memory.peak_used_bytes < _NEARLY_FULL * host.memory.limit_bytes:
        return (
            f"{message} It came suddenly: no reading was over {size(host.memory.peak_used_bytes)}."
        )
    if largest := max(peaks, key=peaks.__getitem__, default=None):
        held = f"{_named(largest, run, node=False)}, with {size(peaks[largest])}"
        return f"{message} No growth was seen first. The largest process was {held}."
    return message


def _named(life: ProcessLifetime, run: Run, node: bool = True) -> str:
    rank = run.ranks.get(life) if isinstance(life, Process) and len(run.ranks) > 1 else None
    role = "process" if run.role(life) is Role.OTHER else f"the {run.role(life)}"
    return (
        f"{role if rank is None else f'rank {rank}'} ({life.name if node else f'pid {life.pid}'})"
    )


def _limit(host: Host) -> str:
    owner = "cgroup" if host.memory.of_cgroup else "machine"
    return f"the {owner}'s {size(host.memory.limit_bytes)}"


def _growth_remedy(life: ProcessLifetime | None, run: Run) -> str:
    return "dataset_in_arrays" if life and run.role(life) is Role.LOADER else "keep_less"


def _room_remedy(host: Host) -> str:
    memory = host.memory
    if memory.peak_used_bytes - memory.peak_bytes > memory.limit_bytes / 2:
        return "free_memory"
    return "raise_memory_limit" if memory.of_cgroup else "more_memory"

"""A hang: who waits for whom, in which call, and why."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.attribute.frozen import waits_for_peers
from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import Finding
from mlprobe.analyzers.grid import FULL, Series
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.platforms.rules import FrameKind
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.summary import LastStack
from mlprobe.analyzers.vocabulary import TEAM, Resource
from mlprobe.units import named_ranks

_MOST_GROUPS = 4


def hang(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    run, hung = evidence.run, np.flatnonzero(evidence.attribution.hung)
    if not len(hung):
        return
    bins = slice(hung[np.diff(hung, prepend=-2) > 1][-1], hung[-1] + 1)
    middle = (bins.start + bins.stop) // 2
    team = [process for process in run.having(*TEAM) if process.alive[middle]]
    time_s = run.grid.time_s(middle)
    stacks = {process: process.code.stacks_at([time_s])[0] or Stack() for process in team}
    waiting = [process for process in team if _waits(process, stacks[process], bins, evidence)]
    remedy, culprits, cause = _cause(run, stacks, waiting, bins)

    places = defaultdict(list)
    for process, stack in stacks.items():
        places[process in waiting, _where(stack)].append(process)
    told = [
        f"{_named(group, run)} {'waited' if waited else 'stood'} {where}"
        for (waited, where), group in sorted(places.items(), key=lambda pair: pair[0][0])
    ]
    seconds = len(hung) * run.grid.step_s
    message = f"Nothing moved for {seconds:.0f} s: {'; '.join(told[:_MOST_GROUPS])}."
    yield Finding(
        unclaimed.where(lambda cost: cost.via is Via.HANG),
        f"{message} {cause}".strip(),
        [evidence.advise(remedy, who=_named(culprits, run))],
        # It matters however short it is beside a week of training.
        fatal=True,
        warns=True,
        stacks=[_last_stack(process, stack, run) for process, stack in stacks.items()],
        ranks=sorted(rank for p in culprits if (rank := run.ranks.get(p)) is not None),
    )


def outside_largest(sides: Iterable[list[int]]) -> list[int]:
    """The ranks that differ from most, or all if no side is the largest."""
    ordered = sorted(sides, key=len, reverse=True)
    if len(ordered) > 1 and len(ordered[0]) > len(ordered[1]):
        ordered = ordered[1:]
    return sorted(rank for side in ordered for rank in side)


def _waits(process: Process, stack: Stack, bins: slice, evidence: Evidence) -> bool:
    if waits_for_peers(process, stack, bins, evidence.run.grid.step_s):
        return True
    # A rank that sleeps on a lock or a queue of its own is not in the collective.
    if stack.label.kind in (FrameKind.WAIT, FrameKind.QUEUE, FrameKind.SLEEP):
        return False
    for_peers = evidence.attribution.ledgers[process].cells.on(Resource.PEER)
    return _fills(for_peers, bins, evidence.run)


def _fills(seconds: Series, bins: slice, run: Run) -> bool:
    return bool(seconds[bins].mean() > FULL * run.grid.step_s)


def _cause(
    run: Run, stacks: dict[Process, Stack], waiting: list[Process], bins: slice
) -> tuple[str, list[Process], str]:
    """The remedy, the processes at fault, and a sentence on what their stacks do not show."""
    team = list(stacks)
    if stopped := [process for process in team if _fills(process.kernel.stopped, bins, run)]:
        return "revive_rank", stopped, f"A signal or a debugger stopped {_named(stopped, run)}."
    living = {run.ranks.get(process) for process in team}
    trained = (process for process in run.ranks if process.end_s > run.window.start_s)
    if gone := [process for process in trained if run.ranks[process] not in living]:
        return "revive_rank", gone, f"Nothing more came from {_named(gone, run)}."
    if absent := [process for process in team if process not in waiting]:
        return "join_collective", absent, ""
    if unheard := [process for process in team if _fills(process.kernel.outbound, bins, run)]:
        return "mend_link", unheard, f"What {_named(unheard, run)} sent was never acknowledged."
    sides: defaultdict[Hashable, list[int]] = defaultdict(list)
    for number, process in enumerate(team):
        sides[_where(stacks[process])].append(number)
    # A GPU's collective is waited for wherever the rank next needs a result.
    if len(sides) > 1 and not run.has_gpu_ranks:
        return "match_collectives", [team[number] for number in outside_largest(sides.values())], ""
    return "compare_stacks", [], ""


def _where(stack: Stack) -> str:
    if not stack.frames:
        return "at an unseen place"
    line = (stack.site or stack.frames)[-1]
    beneath = stack.frames[stack.frames.index(line) + 1 :]
    # Decorators lie between the user's line and the collective.
    calls = [frame.function for frame in beneath if frame.function.isidentifier()]
    if calls and stack.label.kind is FrameKind.COLLECTIVE:
        call = next((name for name in calls if name != "wrapper"), calls[0])
        return f"in `{call}` at {line.place}"
    return f"at {line.place}"


def _named(processes: list[Process], run: Run) -> str:
    ranks = [rank for process in processes if (rank := run.ranks.get(process)) is not None]
    if processes and len(set(ranks)) == len(processes):
        return named_ranks(ranks)
    more = f" and {len(processes) - 2} more" if len(processes) > 2 else ""
    return ", ".join(process.name for process in processes[:2]) + more


def _last_stack(process: Process, stack: Stack, run: Run) -> LastStack:
    at = (stack.site or stack.frames)[-1].place if stack.frames else "an unseen place"
    frames = [f"{frame.file}:{frame.line} {frame.function}" for frame in stack.frames]
    return LastStack(process.node, process.pid, at, frames, run.ranks.get(process))

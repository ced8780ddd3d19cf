"""Ranks that were started again, and the time that training lost between their attempts."""

from collections import defaultdict
from itertools import pairwise

from mlprobe.analyzers.merge.main_stretch import Span
from mlprobe.analyzers.reduce.model import Node, Process
from mlprobe.recording.ranks import RESTARTS_VARIABLE

_TORCHRUN = ("torchrun", "torch.distributed.run")
# A new process may be found in the same look as the end of the one that it replaces.
_SAME_LOOK_S = 0.25


def restart_count(nodes: list[Node], ranks: dict[Process, int | None]) -> int:
    """How often the launcher restarted its ranks after a failure, while it was recorded."""
    most = 0
    for node in nodes:
        stated = (life.variables.get(RESTARTS_VARIABLE, "") for life in node.lives)
        if counts := [int(count) for count in stated if count.isdecimal()]:
            most = max(most, max(counts) - min(counts))
            continue
        # The first recordings lack that variable, but one torchrun starts a rank again only then.
        for launcher in node.lives:
            if any(word.endswith(_TORCHRUN) for word in launcher.command[:3]):
                own = {p: rank for p, rank in ranks.items() if node.parents.get(p) is launcher}
                most = max(most, len(attempts(own)) - 1)
    return most


def attempts(ranks: dict[Process, int | None]) -> list[list[Process]]:
    """The workers in order of time. An attempt ends once all are gone and a rank comes again."""
    teams: list[list[Process]] = []
    commands: defaultdict[int | None, list[list[str]]] = defaultdict(list)
    ended_s = 0.0
    for worker in sorted(ranks, key=lambda worker: worker.start_s):
        again = ranks[worker] is not None and worker.command in commands[ranks[worker]]
        if not teams or (again and ended_s <= worker.start_s + _SAME_LOOK_S):
            teams.append([])
            commands.clear()
        teams[-1].append(worker)
        commands[ranks[worker]].append(worker.command)
        ended_s = max(ended_s, worker.end_s)
    return teams


def gaps_between(spans: list[Span], within: Span) -> tuple[Span, ...]:
    """`spans` has each attempt's training."""
    gaps = (Span(before.end_s, after.start_s) for before, after in pairwise(sorted(spans)))
    return tuple(gap for gap in gaps if within.start_s < gap.start_s < gap.end_s < within.end_s)

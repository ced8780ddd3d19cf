"""Spark's stages under the user's calls. Those of one call with the same operators are one row."""

from collections import defaultdict
from typing import NamedTuple

from mlprobe.analyzers.summary import Stage


class StageGroup(NamedTuple):
    name: str
    share: float  # of the time for which all tasks ran
    stages: list[Stage]
    longest_task_s: float
    parts: "list[StageGroup]"


def stage_tree(stages: list[Stage]) -> list[StageGroup]:
    whole_s = sum(stage.run_s for stage in stages)
    calls: defaultdict[str, defaultdict[str, list[Stage]]] = defaultdict(lambda: defaultdict(list))
    for stage in stages if whole_s else ():
        calls[stage.name or "(no call)"][" > ".join(stage.operators or ())].append(stage)

    def group(name: str, own: list[Stage], parts: list[StageGroup]) -> StageGroup:
        share = sum(stage.run_s for stage in own) / whole_s
        longest_s = max(stage.longest_task_s or 0 for stage in own)
        return StageGroup(name, share, own, longest_s, sorted(parts, key=lambda one: -one.share))

    tree = []
    for call, by_operators in calls.items():
        parts = [group(operators, own, []) for operators, own in by_operators.items()]
        tree.append(group(call, [stage for part in parts for stage in part.stages], parts))
    return sorted(tree, key=lambda one: -one.share)

"""The costs as a table of named call paths, and as a tree of them."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby, takewhile

import pandas as pd

from mlprobe.analyzers import platforms
from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Cost, Costs, Spent
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.platforms.rules import Tag
from mlprobe.analyzers.reduce.inside import Inside
from mlprobe.analyzers.reduce.stacks import Frame, Stack
from mlprobe.analyzers.vocabulary import Role, Section

UNSAMPLED = "(no stack)"
_Names = tuple[str, ...]
_CACHED_FRAMES = 20_000
_DECORATORS = ("wrapper", "wrapped", "inner", "decorate_context")
_AWAITED = {
    Via.SLOWER: "a slower worker",
    Via.TURN: "another worker",
    Via.CARRIER: "a process that moves the data",
    Via.SUPPLIER: "a loader",
    Via.ROUND_TRIPS: "round trips",
    Via.UNRECORDED: "something unrecorded",
    Via.HANG: "a hang to end",
}


@dataclass
class Branch:
    name: str
    share: float = 0.0  # with all that is beneath it
    causes: Counter[str] = field(default_factory=Counter)
    children: dict[str, "Branch"] = field(default_factory=dict)


def cost_table(costs: Costs, run: Run) -> pd.DataFrame:
    """Summed over the workers. A wait's path goes on into the process that it waited for."""
    # Many stacks share one tuple of frames, which is slow to hash.
    folded: dict[int, tuple[_Names, _Names]] = {}

    def names(spent: Spent) -> _Names:
        if run.trace:
            return _names_in_trace(spent)
        stack = spent.stack
        if id(stack.frames) not in folded:
            frames = _folded(stack)
            users = (frame for frame in frames if frame.users)
            folded[id(stack.frames)] = tuple(map(_name, frames)), tuple(map(_name, users))
        with_libraries, of_users = folded[id(stack.frames)]
        # The module and the operator say more than the library's frames around them.
        inside = _inside_names(stack.inside)
        return of_users + inside if inside else with_libraries

    def key(cost: Cost) -> tuple[object, ...]:
        path = names(cost.own) or (UNSAMPLED,)
        awaited = _waited_for(cost, run)
        if awaited:
            path += (f"waits for {awaited}",)
        if cost.end is not cost.own:
            path += names(cost.end)
        own = cost.own
        words = own.stack.section, own.activity, own.resource, cost.bottleneck
        return path, *map(str, words), awaited

    rows = [(*cells, share * costs.whole_s, share) for cells, share in costs.by(key).most_common()]
    columns = "path section activity resource cause waited_for seconds share"
    return pd.DataFrame(rows, columns=columns.split())


def call_tree(table: pd.DataFrame) -> Branch:
    root = Branch("training")
    for path, cause, share in zip(table.path, table.cause, table.share, strict=True):
        branches = [root]
        for name in path:
            branches.append(branches[-1].children.setdefault(name, Branch(name)))
        for branch in branches:
            branch.share += share
            branch.causes.update({cause: share})
    return root


def _waited_for(cost: Cost, run: Run) -> str:
    if cost.via is not Via.PROVIDER:
        return _AWAITED.get(cost.via, "")
    serves = any(run.role(process) is Role.SERVER for process in cost.end.seconds)
    return "a server" if serves else "the driver"


def _inside_names(inside: Inside | None) -> _Names:
    names = []
    if inside and inside.module:
        names.append(f"{inside.module} ({inside.module_class})")
    if inside and inside.operator:
        names.append(inside.operator)
    return tuple(names)


def _names_in_trace(spent: Spent) -> tuple[str, ...]:
    """A trace's paths are folded already."""
    return tuple(_name(frame) if frame.file else frame.function for frame in spent.stack.frames)


def _folded(stack: Stack) -> list[Frame]:
    """The user's frames. Of the libraries' frames beneath them, it keeps the first with a public
    name, and the one that marks the part of the loop."""
    # The frames above a fork are its parent's.
    forks = (n for n, frame in enumerate(stack.frames) if _tag(frame) is Tag.FORKED)
    frames = stack.frames[max(forks, default=0) :]
    users = [frame for frame in frames if frame.users]
    if not users:
        return list(frames[-1:])
    called = list(takewhile(lambda frame: not frame.users, reversed(frames)))[::-1]
    public = [frame for frame in called if _is_public(frame)]
    marking = [f for f in public if platforms.section_of(_rule_name(f)) is not Section.OTHER]
    # A comprehension is a function of its own, on the same line as the one that holds it.
    lines = [next(same) for _, same in groupby(users, key=lambda frame: frame.place)]
    return list(dict.fromkeys([*lines, *public[:1], *marking[:1]]))


@lru_cache(_CACHED_FRAMES)
def _rule_name(frame: Frame) -> str:
    return f"{frame.module}.{frame.function.rpartition('.')[2]}"


@lru_cache(_CACHED_FRAMES)
def _tag(frame: Frame) -> Tag | None:
    rule = platforms.frame_rule(_rule_name(frame))
    return rule.tag if rule else None


@lru_cache(_CACHED_FRAMES)
def _is_public(frame: Frame) -> bool:
    name = frame.function.rpartition(".")[2]
    return name.endswith("__") or (name[:1].isalpha() and name not in _DECORATORS)


def _name(frame: Frame) -> str:
    if frame.users and not frame.in_jvm:
        return f"{frame.place}  {frame.source or frame.function}"
    return frame.function if frame.in_jvm else _rule_name(frame)

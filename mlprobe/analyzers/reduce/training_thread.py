"""Which of a process's threads trains. It is the worker, whether or not it is the first."""

from collections.abc import Callable

import pandas as pd

from mlprobe.analyzers.platforms.rules import EXCHANGING, WAITING, FrameKind, Period, Tag
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.vocabulary import Activity

# Seconds under each stack.
StackTimes = list[tuple[Stack, float]]

# Below this part of its time, a thread or a process does not do the thing at all.
NEGLIGIBLE_SHARE = 0.02
# A first thread that only waits for others, but for this part, is not the one that trains.
_BYSTANDER = 0.1


def share(times: StackTimes, wanted: Callable[[Stack], object]) -> float:
    """The part of a thread's time, imports aside."""
    kept = [
        t for t in times if t[0].period is not Period.STARTUP or t[0].label.kind is FrameKind.JOIN
    ]
    total_s = sum(seconds for _, seconds in kept)
    return sum(seconds for stack, seconds in kept if wanted(stack)) / total_s if total_s else 0.0


def candidates(threads: pd.DataFrame, pid: int, times: dict[int, StackTimes]) -> list[int]:
    """The threads that may be the one, best first. At each tick, the first that is alive is."""
    first = threads.index[threads.tid == pid].tolist()
    others = threads[(threads.tid != pid) & ~threads.transport]
    if others.empty:
        return first
    others = others.sort_values("run_us", ascending=False)
    busy = others.index[others.run_us > NEGLIGIBLE_SHARE * others.life_us].tolist()
    if not (first and first[0] in times):
        bystander = threads.run_us[first].sum() < _BYSTANDER * others.run_us.max()
        return [*busy, *first] if bystander else [*first, *busy[:1]]

    def signs(thread: int) -> tuple[bool, bool]:
        return share(times[thread], _trains) > NEGLIGIBLE_SHARE, share(
            times[thread], _runs_job
        ) > NEGLIGIBLE_SHARE

    working = [
        thread
        for thread in others.index
        if thread in times and (thread in busy or share(times[thread], _exchanges) > 1 - _BYSTANDER)
    ]
    working.sort(key=signs, reverse=True)
    waits = share(times[first[0]], lambda stack: stack.label.kind in WAITING - {FrameKind.QUEUE})
    if waits >= 1 - _BYSTANDER or (working and signs(working[0]) > signs(first[0])):
        return [*working, *first]
    return [*first, *working[:1]]


def _trains(stack: Stack) -> bool:
    return stack.period is Period.STEP and stack.label.activity is not Activity.INPUT


def _runs_job(stack: Stack) -> bool:
    return bool(stack.site) or (Tag.POOL_WORKER in stack.tags and stack.label.kind not in WAITING)


def _exchanges(stack: Stack) -> bool:
    return stack.label.kind in EXCHANGING or stack.label.kind is FrameKind.MAY_EXCHANGE

"""The workers' traced time as `Costs`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TypeVar

import numpy as np

from mlprobe.analyzers.attribute.causes import Via, bottleneck_of
from mlprobe.analyzers.attribute.cells import Cell
from mlprobe.analyzers.costs.table import Cost, Costs, Spent
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.traces.looks import CallPath
from mlprobe.analyzers.traces.stacks import stack_of
from mlprobe.analyzers.traces.team import Team
from mlprobe.analyzers.vocabulary import Activity, Bottleneck, Resource
from mlprobe.analyzers.vocabulary import TracePart as Part
from mlprobe.importers.traces.kinds import EventKind

_Key = TypeVar("_Key")
_IN_COLLECTIVES = (Part.TRANSFER, Part.WAIT, Part.COLLECTIVES)
_RESOURCES = {
    Part.KERNELS: Resource.GPU,
    Part.TRANSFER: Resource.NETWORK,
    Part.COLLECTIVES: Resource.NETWORK,
    Part.WAIT: Resource.PEER,
    Part.INPUT: Resource.UNKNOWN,
    Part.SLEEP: Resource.IDLE,
    Part.UNSEEN: Resource.UNKNOWN,
}
# Every wait is paired with every path that waits end in, so those under this part lose their path.
_SMALLEST_END = 0.002


class TracedTime:
    """Each worker's seconds by call path. They add up to its parts."""

    def __init__(self, team: Team) -> None:
        self._team = team
        sees_modules = any(worker.has(EventKind.MODULE) for worker in team.workers)
        self.stack = cache(lambda path: stack_of(path, sees_modules))
        self.paths = [self._of_worker(number) for number in range(len(team.workers))]

    def stack_seconds(self, number: int) -> Counter[Stack]:
        seconds: Counter[Stack] = Counter()
        for path, time_s in self.paths[number].items():
            seconds.update({self.stack(path): time_s})
        return seconds

    def costs(self, processes: list[Process]) -> Costs:
        """A wait for a late rank has beneath it what that rank did more of than the others."""
        own = self._spent(dict(zip(processes, self.paths, strict=True)))
        rows: list[tuple[Cost, float]] = [
            (Cost(spent, spent, Via.OWN, self._bottleneck(spent)), spent.seconds.total())
            for spent in own
            if spent.resource is not Resource.PEER
        ]
        waits = [spent for spent in own if spent.resource is Resource.PEER]
        ends = list(self._ends(processes))
        ends_s = sum(end.seconds.total() for end, _ in ends)
        for wait in waits:
            for end, bottleneck in ends:
                seconds = wait.seconds.total() * end.seconds.total() / ends_s
                rows.append((Cost(wait, end, Via.SLOWER, bottleneck), seconds))
        seconds_of_rows = np.array([seconds for _, seconds in rows], float)
        return Costs([cost for cost, _ in rows], seconds_of_rows, float(seconds_of_rows.sum()))

    def _of_worker(self, number: int) -> Counter[CallPath]:
        team, seconds = self._team, Counter[CallPath]()
        looked = team.workers[number].paths
        parts = team.seconds.iloc[number]
        for part in (part for part in Part if part not in _IN_COLLECTIVES):
            seconds.update(_divided(parts[part], _in_part(looked, part), CallPath(part, ())))

        # Waits and transfers are known for each operation, and the paths that call it share them.
        table = team.waits.table
        by_operation = table[table.worker == number].groupby("operation")
        exposed = _in_part(looked, Part.COLLECTIVES)
        unsplit = exposed.copy()
        for part, column in ((Part.WAIT, "lost_s"), (Part.TRANSFER, "moving_s")):
            for operation, time_s in by_operation[column].sum().items():
                callers = {p: s for p, s in exposed.items() if p.operation == operation}
                unnamed = CallPath(Part.COLLECTIVES, (), str(operation))
                divided = _divided(time_s, callers, unnamed)
                unsplit -= divided
                seconds.update({path._replace(part=part): s for path, s in divided.items()})
        unnamed = CallPath(Part.COLLECTIVES, (), "collective")
        seconds.update(_divided(parts[Part.COLLECTIVES], unsplit, unnamed))
        return seconds

    def _cell(self, path: CallPath) -> Cell:
        activity, resource = self.stack(path).label.activity, _RESOURCES.get(path.part)
        if self._team.misses_gpu:  # whatever the host did, the GPU may have been the limit
            return Cell(activity if path.part is Part.INPUT else Activity.UNKNOWN, Resource.UNKNOWN)
        if resource is Resource.NETWORK and self._team.over_loopback:
            return Cell(activity, Resource.CPU)
        return Cell(activity, resource or Resource.CPU)

    def _bottleneck(self, spent: Spent) -> Bottleneck:
        return Bottleneck.UNKNOWN if self._team.misses_gpu else bottleneck_of(spent.cell)

    def _spent(self, paths: Mapping[Process, Counter[CallPath]]) -> list[Spent]:
        spent: dict[tuple[Stack, Cell], Spent] = {}
        for process, seconds in paths.items():
            for path, time_s in seconds.items():
                stack, cell = self.stack(path), self._cell(path)
                row = spent.setdefault((stack, cell), Spent(stack, *cell, Counter()))
                row.seconds.update({process: time_s})
        return list(spent.values())

    def _ends(self, processes: list[Process]) -> Iterator[tuple[Spent, Bottleneck]]:
        team, everyones = self._team, Counter[CallPath]()
        for paths in self.paths:
            everyones.update(paths)
        # With no rank that is always late, the wait is for whichever batch was slow.
        for_input_s = team.waits.table.groupby("late").for_input_s.sum()
        for_input, for_work = {}, {}
        for late in np.flatnonzero(team.caused_s).tolist():
            input_s = for_input_s[late] if team.late is None else 0
            fetching = _in_part(self.paths[late], Part.INPUT)
            for_input[processes[late]] = _divided(input_s, fetching, CallPath(Part.INPUT, ()))
            extra = self._extra(late, everyones)
            work_s = team.caused_s[late] - input_s
            for_work[processes[late]] = _divided(work_s, extra, CallPath(Part.UNSEEN, ()))
        least_s = _SMALLEST_END * team.caused_s.sum()
        for ends, bottleneck in ((for_input, Bottleneck.INPUT), (for_work, Bottleneck.STRAGGLER)):
            for spent in self._spent(_folded(ends, least_s)):
                yield spent, bottleneck

    def _extra(self, late: int, everyones: Counter[CallPath]) -> Counter[CallPath]:
        """The parts are exact, so they say how much more. The looks only say where."""
        team, own = self._team, self.paths[late]
        work = Counter({p: s for p, s in own.items() if p.part not in _IN_COLLECTIVES})
        if team.late is None:  # each is last in its turn, and does no more than the rest in all
            return work
        others = len(team.workers) - 1
        more = +Counter({p: s - (everyones[p] - s) / others for p, s in work.items()})
        more_s = team.seconds.iloc[late] - team.seconds.drop(index=late).mean()
        extra: Counter[CallPath] = Counter()
        for part in (part for part in Part if part not in _IN_COLLECTIVES):
            extra.update(_divided(more_s[part], _in_part(more, part), CallPath(part, ())))
        return extra


def _in_part(seconds: Counter[CallPath], part: Part) -> Counter[CallPath]:
    return Counter({path: time_s for path, time_s in seconds.items() if path.part is part})


def _divided(seconds: float, weights: Mapping[_Key, float], otherwise: _Key) -> Counter[_Key]:
    weights = weights or {otherwise: 1}
    total = sum(weights.values())
    return +Counter({key: seconds * weight / total for key, weight in weights.items()})


def _folded(
    ends: dict[Process, Counter[CallPath]], least_s: float
) -> dict[Process, Counter[CallPath]]:
    totals: Counter[CallPath] = Counter()
    for seconds in ends.values():
        totals.update(seconds)
    folded: dict[Process, Counter[CallPath]] = {process: Counter() for process in ends}
    for process, seconds in ends.items():
        for path, time_s in seconds.items():
            kept = path if totals[path] >= least_s else CallPath(path.part, ())
            folded[process].update({kept: time_s})
    return folded

"""From an `Attribution` to the `Costs`: each wait gets the path that it ended in beneath it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.attribute.causes import Via, bottleneck_of
from mlprobe.analyzers.attribute.cells import Cell
from mlprobe.analyzers.costs.call_paths import UNSAMPLED, CallPaths, Weights, divide
from mlprobe.analyzers.costs.stragglers import Straggling
from mlprobe.analyzers.costs.table import Cost, Costs, Spent
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.vocabulary import EXCHANGES, Activity, Bottleneck, Resource, Role

# Every wait times every path that waits end in would be millions of rows, nearly all too small to
# print. So a wait, or an end, under this share of the time does not tell the other's paths apart.
_SMALLEST_WAIT, _SMALLEST_END = 1e-3, 1e-4
_UNPLACED = Cell(Activity.UNKNOWN, Resource.PEER)


class _End(NamedTuple):
    spent: Spent
    via: Via
    bottleneck: Bottleneck
    seconds: float


@dataclass(frozen=True)
class _Ends:
    """The same time twice: by call path, and only by cause."""

    fine: list[_End]
    coarse: list[_End]

    @property
    def total_s(self) -> float:
        return sum(end.seconds for end in self.coarse)


class _SpentTable:
    """Adds up the time of processes that were under the same path and cell."""

    def __init__(self, paths: CallPaths) -> None:
        self._paths = paths
        self._spent: dict[tuple[int, Cell], Spent] = {}

    def add(self, process: Process, cell: Cell, weights: Weights) -> None:
        for number, seconds in weights.items():
            if seconds <= 0:
                continue
            if (spent := self._spent.get((number, cell))) is None:
                spent = Spent(self._paths.stacks[number], *cell, Counter())
                self._spent[number, cell] = spent
            spent.seconds[process] = spent.seconds.get(process, 0) + seconds  # type: ignore[assignment]

    def __iter__(self) -> Iterator[Spent]:
        return iter(self._spent.values())


def costs_of(attribution: Attribution, straggling: Straggling | None) -> tuple[Costs, list[Spent]]:
    """The workers' time, and beside it that of the loaders, servers and drivers."""
    paths = CallPaths(attribution)
    moving, hung = _workers_time(attribution, paths)
    whole_s = _total_s([*moving, *hung])
    ends = _ends(attribution, straggling, paths, whole_s)
    rows: list[tuple[Cost, float]] = [
        (Cost(spent, spent, Via.OWN, bottleneck_of(spent.cell)), spent.seconds.total())
        for spent in moving
        if spent.resource is not Resource.PEER
    ]
    rows += ((Cost(s, s, Via.HANG, Bottleneck.UNKNOWN), s.seconds.total()) for s in hung)
    waits = [spent for spent in moving if spent.resource is Resource.PEER]
    for some, where, seconds in _matches(waits, ends, paths):
        rows += _pair(some, where, seconds, whole_s)
    seconds_of_rows = np.array([seconds for _, seconds in rows], float)
    costs = Costs([cost for cost, _ in rows], seconds_of_rows, whole_s)
    return costs, _others_time(attribution, paths)


def _total_s(spent: Iterable[Spent]) -> float:
    return float(sum(one.seconds.total() for one in spent))


def _workers_time(attribution: Attribution, paths: CallPaths) -> tuple[list[Spent], list[Spent]]:
    """While the job moved, and while it hung."""
    moving, hung = _SpentTable(paths), _SpentTable(paths)
    for process, counted in attribution.run.counted.items():
        cells = attribution.ledgers[process].cells
        for table, during in ((moving, 1 - attribution.hung), (hung, attribution.hung)):
            seconds = +Counter({cell: float(s @ (counted * during)) for cell, s in cells.items()})
            for cell, weights in paths.own(process, dict(seconds)).items():
                table.add(process, cell, weights)
    return list(moving), list(hung)


def _others_time(attribution: Attribution, paths: CallPaths) -> list[Spent]:
    run, table = attribution.run, _SpentTable(paths)
    parts = run.window.parts(run.grid)
    for process, ledger in attribution.ledgers.items():
        if process in run.executors:
            cells = ledger.serving
        elif process not in run.counted and run.role(process) not in (Role.LAUNCHER, Role.OTHER):
            cells = ledger.cells
        else:
            continue
        during = slice(
            max(run.window.bins.start, run.behaviours[process].ready), run.window.bins.stop
        )
        for cell, series in cells.items():
            seconds = float(series[during] @ parts[during]) * run.window.stretch
            table.add(process, cell, divide(seconds, paths.as_provider(process, cell)))
    return list(table)


def _ends(
    attribution: Attribution, straggling: Straggling | None, paths: CallPaths, whole_s: float
) -> list[tuple[_End, bool]]:
    """Where the waits ended, each with whether it is one of those that tell paths apart."""
    slow = straggling.causes if straggling else Counter()
    tables: dict[tuple[Via, Bottleneck, bool], _SpentTable] = {}
    unowned: Counter[tuple[Via, Bottleneck, Cell]] = Counter()
    for cause, seconds in attribution.causes.seconds.items():
        if cause.via in (Via.OWN, Via.HANG):
            continue
        # Waits for a straggler are a cause of their own, whatever it is slow at.
        bottleneck = Bottleneck.STRAGGLER if cause in slow else cause.bottleneck
        cell = Cell(cause.activity, cause.resource, cause.enclosing)
        for process, weights in paths.awaited(cause, seconds):
            if not process:
                unowned.update({(cause.via, bottleneck, cell): seconds})
                continue
            for is_fine, its in ((True, weights), (False, {UNSAMPLED: sum(weights.values())})):
                table = tables.setdefault((cause.via, bottleneck, is_fine), _SpentTable(paths))
                table.add(process, cell, its)
    ends = [
        (_End(spent, via, bottleneck, spent.seconds.total()), is_fine)
        for (via, bottleneck, is_fine), table in tables.items()
        for spent in (_folded(table, paths, _SMALLEST_END * whole_s) if is_fine else table)
    ]
    for (via, bottleneck, cell), seconds in unowned.items():
        end = _End(Spent(paths.stacks[UNSAMPLED], *cell, Counter()), via, bottleneck, seconds)
        ends += [(end, True), (end, False)]
    return ends


def _folded(table: _SpentTable, paths: CallPaths, least_s: float) -> list[Spent]:
    """The paths with less time than this become one, without a stack."""
    large, small = [], _SpentTable(paths)
    for spent in table:
        if spent.seconds.total() >= least_s:
            large.append(spent)
            continue
        for process, seconds in spent.seconds.items():
            assert isinstance(process, Process)
            small.add(process, spent.cell, {UNSAMPLED: seconds})
    return [*large, *small]


def _matches(
    waits: list[Spent], ends: list[tuple[_End, bool]], paths: CallPaths
) -> Iterator[tuple[list[Spent], _Ends, float]]:
    """Some waits, the ends that they go with, and how many of their seconds do.

    Waits were followed bin by bin, and not stack by stack. But a wait for data ends at a supplier,
    and a wait that is no exchange is the likeliest to end outside the job.
    """

    def ending(*ways: Via) -> _Ends:
        chosen = [(end, is_fine) for end, is_fine in ends if end.via in ways]
        return _Ends([e for e, fine in chosen if fine], [e for e, fine in chosen if not fine])

    nowhere = Spent(paths.stacks[UNSAMPLED], *_UNPLACED, Counter())
    unplaced = [_End(nowhere, Via.UNRECORDED, Bottleneck.UNKNOWN, 1)]
    for_input = [wait for wait in waits if wait.activity is Activity.INPUT]
    exchanges = [wait for wait in waits if wait.activity in EXCHANGES]
    others = [wait for wait in waits if wait.activity not in (Activity.INPUT, *EXCHANGES)]
    supplied, outside = ending(Via.SUPPLIER), ending(Via.UNRECORDED)
    inside = ending(*set(Via) - {Via.SUPPLIER, Via.UNRECORDED})
    yield for_input, supplied if supplied.coarse else _Ends(unplaced, unplaced), _total_s(for_input)

    if not outside.coarse and not inside.coarse:
        outside = _Ends(unplaced, unplaced)
    others_s, exchanges_s = _total_s(others), _total_s(exchanges)
    outside_s = (others_s + exchanges_s) * outside.total_s / (outside.total_s + inside.total_s)
    others_outside_s = min(others_s, outside_s)
    exchanges_outside_s = outside_s - others_outside_s
    yield others, outside, others_outside_s
    yield others, inside, others_s - others_outside_s
    yield exchanges, outside, exchanges_outside_s
    yield exchanges, inside, exchanges_s - exchanges_outside_s


def _pair(
    waits: list[Spent], ends: _Ends, seconds: float, whole_s: float
) -> Iterator[tuple[Cost, float]]:
    """Each wait goes to each end in proportion."""
    if seconds <= 1e-9 * whole_s:
        return
    part = seconds / _total_s(waits) / ends.total_s
    for wait in waits:
        wait_s = wait.seconds.total()
        for end in ends.fine if wait_s >= _SMALLEST_WAIT * whole_s else ends.coarse:
            yield Cost(wait, end.spent, end.via, end.bottleneck), part * wait_s * end.seconds

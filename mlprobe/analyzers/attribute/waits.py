"""Follows each wait on a peer to what that peer was doing."""

from collections.abc import Iterator

import numpy as np

from mlprobe.analyzers.attribute.causes import Cause, Via, bottleneck_of
from mlprobe.analyzers.attribute.cells import Cell, Cells, Ledger
from mlprobe.analyzers.attribute.slots import REACH
from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.vocabulary import Activity, Bottleneck, Resource, Role

Charges = Iterator[tuple[Cause, Series]]
_UNPLACED = Cause(Bottleneck.UNKNOWN, Activity.UNKNOWN, Resource.PEER, None, Via.UNRECORDED, None)
_ROUND_TRIPS = Cause(
    Bottleneck.NETWORK, Activity.PARAMETER_EXCHANGE, Resource.NETWORK, None, Via.ROUND_TRIPS, None
)


def follow(run: Run, ledgers: dict[Process, Ledger], hung: Series) -> Charges:
    """Charges every counted second to what it depended on. `hung` is 1 in the bins of a hang."""
    weights = {process: part * (1 - hung) for process, part in run.counted.items()}
    waits = {}  # of one worker, and not yet explained
    for process, weight in weights.items():
        cells = ledgers[process].cells
        yield _UNPLACED._replace(via=Via.HANG), process.alive * run.counted[process] * hung
        yield from _charge(process, cells.own(), cells.own().time() * weight, Via.OWN)
        for_input = cells.where(lambda cell: cell.activity is Activity.INPUT).on(Resource.PEER)
        if for_input.any():
            yield from _charge(
                process, _supply(process, run, ledgers), for_input * weight, Via.SUPPLIER
            )
        waits[process] = (process.alive - cells.own().time() - for_input).clip(0) * (weight > 0)

    work = {
        p: ledgers[p].cells.own() if p in run.executors else ledgers[p].serving
        for p in weights
        if run.role(p) is Role.WORKER
    }
    providers = {
        p: ledgers[p].serving for p in (*run.having(Role.SERVER, Role.DRIVER), *run.executors)
    }
    for provider, cells in providers.items():
        # A driver that sleeps between looks at its workers is not what they wait for.
        if not run.traffic[provider].peers:
            providers[provider] = cells.where(lambda cell: cell.resource is not Resource.IDLE)
    all_slots = {p: cells.times(np.maximum(run.counted[p], 1)) for p, cells in work.items()}

    def follow_to(targets: dict[Process, Cells], via: Via, reach: float = 1) -> Charges:
        """Explains as much waiting as the targets' time could, if none of it was concurrent."""
        times = {target: cells.time() for target, cells in targets.items()}
        everyone, rates = sum(times.values(), run.grid.zeros()), {}
        # A worker does not wait for itself, though a slot may wait for the slot beside it.
        its_own = {p: times[p] for p in waits if p in times and p not in run.executors}
        for waiter, waiting in waits.items():
            others = everyone - its_own.get(waiter, 0)
            taken = np.minimum(waiting, others * reach).clip(0)
            waits[waiter], rates[waiter] = waiting - taken, ratio(taken * weights[waiter], others)
        total_rate = sum(rates.values(), run.grid.zeros())
        for target, cells in targets.items():
            rate = total_rate - (rates[target] if target in its_own else 0)
            yield from _charge(target, cells, times[target] * rate, via)

    threads = [process for process in waits if process not in run.executors]
    if len(work) > 1 and not run.executors:
        yield from _follow_slower(waits, work)
    yield from follow_to(providers, Via.PROVIDER)
    daemons = (p for p in run.having(Role.LAUNCHER, Role.OTHER) if run.behaviours[p].talks)
    sending = {p: ledgers[p].cells.where(lambda c: c.resource is Resource.NETWORK) for p in daemons}
    yield from follow_to(sending, Via.CARRIER)
    asks = max((run.traffic[p].asks_outside for p in providers), key=np.sum, default=0)
    # An executor's tasks are seen to wait for a store, so its idle slots are not.
    for process in threads:
        outside = waits[process] * np.maximum(run.traffic[process].asks_outside, asks)
        yield _UNPLACED._replace(process=process), outside * weights[process]
        waits[process] = waits[process] - outside
    yield from follow_to(all_slots, Via.TURN)
    # Nobody's work explains the rest. Between nodes, every process was waiting for another's bytes.
    for process in threads:
        advancing = waits[process] * run.traffic[process].round_trips
        yield _ROUND_TRIPS, advancing * weights[process]
        waits[process] = waits[process] - advancing
    yield from follow_to(providers, Via.PROVIDER, REACH - 1) if not run.executors else ()
    yield from follow_to(all_slots, Via.TURN, REACH - 1)
    for process, waiting in waits.items():
        yield _UNPLACED._replace(process=process), waiting * weights[process]


def _charge(process: Process, mix: Cells, seconds: Series, via: Via) -> Charges:
    """The seconds go to the process, in proportion to the mix in each bin."""
    for cell, part in mix.times(ratio(seconds, mix.time())).items():
        yield Cause(bottleneck_of(cell), *cell, via, process), part


def _supply(process: Process, run: Run, ledgers: dict[Process, Ledger]) -> Cells:
    """What the suppliers of a process's data needed."""
    family = [*run.family.descendants(process), *run.family.children(run.family.parent(process))]
    parts: list[tuple[Cell, Series]] = []
    for supplier in (process, *(p for p in family if run.role(p) is Role.LOADER)):
        cells, traffic = ledgers[supplier].cells, run.traffic[supplier]
        if supplier is not process:
            parts += ((Cell(Activity.INPUT, c.resource), s) for c, s in cells.own().items())
        # A supplier that is blocked with a request out to another machine is waiting for a store.
        fetching = np.maximum(
            traffic.asks_far_outside, traffic.round_trips * (supplier is not process)
        )
        parts.append((Cell(Activity.INPUT, Resource.NETWORK), cells.on(Resource.PEER) * fetching))
    unexplained = Cells(run.grid.bins, parts).time() <= 1e-9
    return Cells(
        run.grid.bins, [*parts, (Cell(Activity.INPUT, Resource.UNKNOWN), unexplained * 1.0)]
    )


def _follow_slower(waits: dict[Process, Series], work: dict[Process, Cells]) -> Charges:
    """Workers that move in step wait for whatever the slowest does more of than they do."""
    own = np.array([cells.time() for cells in work.values()])
    slowest, most = own.argmax(axis=0), own.max(axis=0)
    explained = np.zeros_like(most)
    for worker, its_own in zip(work, own, strict=True):
        taken = np.minimum(waits[worker], most - its_own)
        waits[worker] = waits[worker] - taken
        explained += taken
    sums = Cells(len(most)).plus(*work.values())
    present = np.sum([worker.alive > 0 for worker in work], axis=0)
    for index, (worker, cells) in enumerate(work.items()):
        # Over the whole stretch in which it was slowest, so that sampling noise cancels.
        turn = slowest == index
        excess = (
            (cell, max((seconds - ratio(sums[cell] - seconds, present - 1))[turn].sum(), 0) * turn)
            for cell, seconds in cells.items()
        )
        yield from _charge(worker, Cells(len(most), excess), explained * turn, Via.SLOWER)

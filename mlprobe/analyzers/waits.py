"""Follows each wait on a peer to what that peer was doing."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.model import Cell, Process

_BOTTLENECK_OF = {"cpu_queue": "cpu"}


class Cause(NamedTuple):
    bottleneck: str
    activity: str
    enclosing: str
    resource: str
    # "own" time, or a wait on: a "slower" worker, a "provider" (server or driver), a worker whose
    # "turn" it was, a "supplier" of data, "round_trips", something "unrecorded", or a "hang".
    via: str
    process: Process | None


@dataclass
class Causes:
    seconds: Counter[Cause] = field(default_factory=Counter)
    # The same for each bin. To keep it small, it does not tell processes apart.
    series: dict[Cause, Series] = field(default_factory=dict)

    def add(self, cause: Cause, seconds: Series) -> None:
        if (total := float(seconds.sum())) > 1e-9:
            self.seconds.update({cause: total})
            anyones = cause._replace(process=None)
            self.series[anyones] = self.series.get(anyones, 0) + seconds

    def charge(self, process: Process, mix: dict[Cell, Series], seconds: Series, via: str) -> None:
        """Charge the seconds to the process, in proportion to the mix in each bin."""
        part = ratio(seconds, sum(mix.values(), np.zeros(len(seconds))))
        for cell, weight in mix.items():
            supplies = "input" in (cell.activity, cell.enclosing) or via == "supplier"
            bottleneck = "input" if supplies else _BOTTLENECK_OF.get(cell.resource, cell.resource)
            self.add(Cause(bottleneck, *cell, via, process), weight * part)

    def share(self, **wanted: object) -> float:
        return float(ratio(self.where(**wanted).total(), self.seconds.total()))

    def share_of(self, wanted: Callable[[Cause], bool]) -> float:
        chosen = sum(seconds for cause, seconds in self.seconds.items() if wanted(cause))
        return float(ratio(chosen, self.seconds.total()))

    def during(self, bins: slice) -> "Causes":
        return Causes(+Counter({cause: float(s[bins].sum()) for cause, s in self.series.items()}))

    def where(self, **wanted: object) -> Counter[Cause]:
        return Counter(
            {
                cause: seconds
                for cause, seconds in self.seconds.items()
                if all(getattr(cause, name) == value for name, value in wanted.items())
            }
        )


def own_cells(process: Process) -> dict[Cell, Series]:
    """Its time other than waits on peers."""
    return {cell: seconds for cell, seconds in process.cells.items() if cell.resource != "peer"}


def own_time(process: Process) -> Series:
    return process.time(lambda cell: cell.resource != "peer")


def follow(processes: list[Process], counted: dict[Process, Series], hung: Series) -> Causes:
    """Charge every counted second to what it depended on. `hung` is 1 in the bins of a hang."""
    causes = Causes()
    waits: dict[Process, Series] = {}
    for process, part in counted.items():
        causes.add(
            Cause("unknown", "unknown", "", "peer", "hang", None), process.alive * part * hung
        )
        part = part * (1 - hung)
        causes.charge(process, own_cells(process), own_time(process) * part, "own")
        for_input = process.time(lambda c: c.resource == "peer" and c.activity == "input")
        _follow_input(causes, process, for_input * part)
        waits[process] = (process.alive - own_time(process) - for_input).clip(0) * part

    # Waiting for data is a worker's own affair, as far as those who wait for that worker can tell.
    mixes = {
        process: {
            c: s for c, s in process.cells.items() if c.resource != "peer" or c.activity == "input"
        }
        for process in processes
    }
    workers = [process for process in counted if process.role == "worker"]
    providers = [process for process in processes if process.role in ("server", "driver")]
    _follow_slower(causes, waits, workers, mixes)
    _follow_to(causes, waits, providers, mixes, "provider")
    provider_asks = max((p.series["asks_outside"] for p in providers), key=np.sum, default=0)
    for process, waiting in waits.items():
        outside = waiting * np.maximum(process.series["asks_outside"], provider_asks)
        causes.add(Cause("unknown", "unknown", "", "peer", "unrecorded", process), outside)
        waits[process] = waiting - outside
    _follow_to(causes, waits, workers, mixes, "turn")

    for process, waiting in waits.items():
        # Nobody's work explains the rest: every process was waiting for another.
        advancing = _widened(process.series["job_bytes"] > 0)
        activity = "parameter_exchange"
        causes.add(
            Cause("network", activity, "", "network", "round_trips", None), waiting * advancing
        )
        causes.add(
            Cause("unknown", "unknown", "", "peer", "unrecorded", process), waiting * ~advancing
        )
    return causes


def _follow_input(causes: Causes, process: Process, waiting: Series) -> None:
    if not waiting.any():
        return
    family = [*process.descendants(), *(process.parent.children if process.parent else [])]
    loaders = [p for p in family if p.role == "loader"]
    mix: dict[Cell, Series] = {}
    for supplier in (process, *loaders):
        # A supplier that is blocked with a request out to another machine is waiting for a store.
        fetching = (
            supplier.time(lambda c: c.resource == "peer") * supplier.series["asks_far_outside"]
        )
        cells = own_cells(supplier) if supplier is not process else {}
        for cell, seconds in (*cells.items(), (Cell("input", "", "network"), fetching)):
            key = Cell("input", "", cell.resource)
            mix[key] = mix.get(key, 0) + seconds
    unexplained = sum(mix.values(), np.zeros(len(waiting))) <= 1e-9
    mix[Cell("input", "", "unknown")] = mix.get(Cell("input", "", "unknown"), 0) + unexplained * 1.0
    causes.charge(process, mix, waiting, "supplier")


Mixes = dict[Process, dict[Cell, Series]]


def _total(mix: dict[Cell, Series], like: Series) -> Series:
    return sum(mix.values(), np.zeros(len(like)))


def _follow_slower(
    causes: Causes, waits: dict[Process, Series], workers: list[Process], mixes: Mixes
) -> None:
    """Workers that move in step wait for whatever the slowest does more of than they do."""
    if len(workers) < 2:
        return
    own = np.array([_total(mixes[worker], worker.alive) for worker in workers])
    slowest, most = own.argmax(axis=0), own.max(axis=0)
    explained = np.zeros_like(most)
    sums: dict[Cell, Series] = {}
    for worker, its_own in zip(workers, own, strict=True):
        taken = np.minimum(waits[worker], most - its_own)
        waits[worker] = waits[worker] - taken
        explained += taken
        for cell, seconds in mixes[worker].items():
            sums[cell] = sums.get(cell, 0) + seconds
    present = np.sum([worker.alive > 0 for worker in workers], axis=0)
    for index, worker in enumerate(workers):
        # Over the whole stretch in which it was slowest, so that sampling noise cancels.
        turn = slowest == index
        excess = {
            cell: max(float((seconds - ratio(sums[cell] - seconds, present - 1))[turn].sum()), 0)
            * turn
            for cell, seconds in mixes[worker].items()
        }
        causes.charge(worker, excess, explained * turn, "slower")


def _follow_to(
    causes: Causes, waits: dict[Process, Series], targets: list[Process], mixes: Mixes, via: str
) -> None:
    """Explain as much waiting as the targets' own time could, if none of it was concurrent."""
    if not targets:
        return
    own = {target: _total(mixes[target], target.alive) for target in targets}
    # A driver that sleeps between looks at its workers is not what they wait for.
    for target in targets:
        if via == "provider" and not target.peers:
            mixes[target] = {c: s for c, s in mixes[target].items() if c.resource != "idle"}
            own[target] = _total(mixes[target], target.alive)
    everyone = sum(own.values(), np.zeros_like(targets[0].alive))
    # Each waiter's seconds for each second of the others' own time.
    rates = {}
    for waiter in waits:
        others = everyone - own.get(waiter, 0)
        taken = np.minimum(waits[waiter], others).clip(0)
        waits[waiter] = waits[waiter] - taken
        rates[waiter] = ratio(taken, others)
    total_rate = sum(rates.values(), np.zeros_like(everyone))
    for target in targets:
        causes.charge(target, mixes[target], own[target] * (total_rate - rates.get(target, 0)), via)


def _widened(flags: np.ndarray) -> np.ndarray:
    """Also true in the neighbouring bins, since a slow round trip can skip one."""
    return np.convolve(flags, np.ones(3))[1:-1] > 0

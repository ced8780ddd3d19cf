"""From a `Run` to an `Attribution`."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from mlprobe.analyzers.attribute.causes import Causes
from mlprobe.analyzers.attribute.cells import Cell, Ledger
from mlprobe.analyzers.attribute.hangs import hung_bins
from mlprobe.analyzers.attribute.ledger import ledger_of
from mlprobe.analyzers.attribute.slots import slot_ledgers
from mlprobe.analyzers.attribute.waits import follow
from mlprobe.analyzers.grid import FULL, Series
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.vocabulary import ON_CPU, Resource


@dataclass(frozen=True)
class Attribution:
    run: Run
    ledgers: dict[Process, Ledger]
    hung: Series  # 1 in the bins of a hang
    causes: Causes
    seconds: Counter[Cell]  # the workers', during training

    def overlap(self) -> float | None:
        """The share of training in which the wire was busy while the workers did other things.

        A collective keeps a GPU busy too, so among ranks on GPUs only full SMs show that.
        """
        if self.run.has_gpu_ranks and not all(map(self._fills_its_sms, self.run.counted)):
            return None

        def hidden(process: Process) -> Series:
            cells = self.ledgers[process].cells
            unawaited = (self.run.traffic[process].wire - cells.on(Resource.NETWORK)).clip(0)
            return np.minimum(unawaited, cells.on(*ON_CPU, Resource.GPU))

        return self.run.mean(hidden)

    def _fills_its_sms(self, process: Process) -> bool:
        use = process.holdings.gpu_use
        sm_active = use.sm_active if use else None
        return sm_active is not None and bool(sm_active[self.run.window.bins].mean() >= FULL)


def attribute(run: Run) -> Attribution:
    blind = {s.node for n in run.nodes for s in n.sensors if (s.name, s.state) == ("flows", "off")}
    ledgers = {p: ledger_of(p, run, sees_flows=p.node not in blind) for p in run.processes}
    if run.executors:
        ledgers |= slot_ledgers(run, ledgers)
    hung = hung_bins(run, ledgers)
    seconds: Counter[Cell] = Counter()
    for process, part in run.counted.items():
        seconds.update({cell: float(s @ part) for cell, s in ledgers[process].cells.items()})
    return Attribution(run, ledgers, hung, Causes.of(follow(run, ledgers, hung)), +seconds)

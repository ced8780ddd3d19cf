"""The ledger's unit: seconds in each bin, under an activity and a resource."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.reduce.stacks import Label
from mlprobe.analyzers.vocabulary import Activity, Resource


class Cell(NamedTuple):
    activity: Activity
    resource: Resource
    enclosing: Activity | None = None


class Cells(dict[Cell, Series]):
    def __init__(self, bins: int, parts: Iterable[tuple[Cell, Series]] = ()) -> None:
        """Parts under the same cell add up."""
        self.bins = bins
        for cell, seconds in parts:
            self[cell] = self.get(cell, 0) + seconds

    def time(self, wanted: Callable[[Cell], bool] = bool) -> Series:
        return sum((s for cell, s in self.items() if wanted(cell)), np.zeros(self.bins))

    def on(self, *resources: Resource) -> Series:
        return self.time(lambda cell: cell.resource in resources)

    def where(self, wanted: Callable[[Cell], bool]) -> "Cells":
        return Cells(self.bins, (part for part in self.items() if wanted(part[0])))

    def own(self) -> "Cells":
        """All but its waits on peers."""
        return self.where(lambda cell: cell.resource is not Resource.PEER)

    def plus(self, *others: "Cells") -> "Cells":
        return Cells(self.bins, (part for cells in (self, *others) for part in cells.items()))

    def times(self, factor: Series | float) -> "Cells":
        return Cells(self.bins, ((cell, seconds * factor) for cell, seconds in self.items()))

    def fitted(self, room: Series) -> "Cells":
        """Scaled down, in the bins in which they add up to more than there is."""
        return self.times(ratio(room, self.time()).clip(max=1))


@dataclass(frozen=True)
class Ledger:
    """One process's time. An executor's is the mean over its slots."""

    cells: Cells
    # What it did as a server or a driver, which others may have waited for.
    serving: Cells
    # How the time under each label divided into cells during training.
    label_cells: dict[Label, Counter[Cell]]
    behind_gil: Series
    spun: Series  # on a CPU, and charged to what it waited for

"""Watches the updates of one process's optimizers, which the `inside` sensor finds."""

import contextlib
from dataclasses import dataclass
from functools import partial

from mlprobe.agents.sensors.python.cpython.interpreter import TORN
from mlprobe.agents.sensors.steps.thinning import LONGEST_LOOK_US, Thinner
from mlprobe.agents.sensors.torch.reader import InsideReader
from mlprobe.agents.sensors.torch.updates import Gone, UpdateReader, Updates
from mlprobe.recording.writer import Writer

_MOST_OPTIMIZERS = 8
# The place of a count is looked for again after this part of the optimizer's age.
_SEARCH_AGE_PART, _LONGEST_SEARCH_GAP_US = 0.5, 60_000_000
_GONE = Updates(-1, own=False)


@dataclass
class _Optimizer:
    reader: UpdateReader
    thinner: Thinner
    found_us: int
    search_us: int = 0
    updates: Updates | None = None  # at the last look, if that could be read
    latest: Updates | None = None  # at any look


class OptimizerWatch:
    def __init__(self, process: int, writer: Writer) -> None:
        self._process, self._writer = process, writer
        self._optimizers: dict[int, _Optimizer] = {}  # by address
        self._numbered = 0
        self._inside: InsideReader | None = None
        # The backward passes at the latest update, and how many more call for a new search.
        self._updated_at, self._patience = 0, 1

    def find(self, inside: InsideReader | None, t_us: int) -> None:
        """Take up the optimizers that have been found. Without `inside` nothing can be read."""
        if inside is not self._inside:
            self.close()
            self._inside = inside
        if not inside:
            return
        for address in inside.settings.optimizers - self._optimizers.keys():
            if len(self._optimizers) < _MOST_OPTIMIZERS:
                scalers = (f for f in inside.settings.found.values() if f.owner == "GradScaler")
                scaled = any(scaler.settings.get("enabled") for scaler in scalers)
                with contextlib.suppress(*TORN):
                    reader = UpdateReader(inside.values, inside.tensors, address, scaled)
                    thinner = Thinner(partial(self._write, self._numbered))
                    self._optimizers[address] = _Optimizer(reader, thinner, t_us)
                    self._numbered += 1

    def hold(self, t_us: int) -> None:
        for optimizer in self._optimizers.values():
            if optimizer.updates:
                optimizer.thinner.hold(t_us)

    def look(self, t_us: int, passes: int) -> None:
        """`passes` are the backward passes that had begun at that time."""
        if not self._inside:
            return
        for address, optimizer in list(self._optimizers.items()):
            try:
                self._look_at(optimizer, t_us, passes)
            except Gone:
                optimizer.thinner.add(t_us, (_GONE,), (_GONE, passes))
                self._optimizers.pop(address).thinner.close()
                self._inside.settings.optimizers.discard(address)
                self._updated_at, self._patience = passes, 1
        # Gradients that no known optimizer uses are a new one's, as in the next fold.
        if passes - self._updated_at > self._patience:
            self._patience = 4 * (passes - self._updated_at)
            self._inside.settings.look_soon()
            for optimizer in self._optimizers.values():
                if not optimizer.updates:  # its first step makes its state
                    optimizer.found_us = optimizer.search_us = t_us

    def close(self) -> None:
        for optimizer in self._optimizers.values():
            optimizer.thinner.close()
        self._optimizers = {}

    def _look_at(self, optimizer: _Optimizer, t_us: int, passes: int) -> None:
        before, optimizer.updates = optimizer.updates, None
        with contextlib.suppress(*TORN):
            optimizer.updates = optimizer.reader.read()
        if self._writer.now_us() - t_us > LONGEST_LOOK_US:
            optimizer.updates = None
            self._updated_at = passes  # an update may have gone unseen
            return
        if updates := optimizer.updates:
            optimizer.thinner.add(t_us, (updates.number,), (updates, passes))
            if updates != optimizer.latest:
                optimizer.latest = updates
                self._patience = max(2 * (passes - self._updated_at), 1)
                self._updated_at = passes
        if t_us >= optimizer.search_us or (before and not updates):
            gap_us = min((t_us - optimizer.found_us) * _SEARCH_AGE_PART, _LONGEST_SEARCH_GAP_US)
            optimizer.search_us = t_us + int(gap_us)
            with contextlib.suppress(*TORN):
                optimizer.reader.search()

    def _write(self, number: int, t_us: int, look: tuple[Updates, int]) -> None:
        (count, own), passes = look
        self._writer.add("updates", t_us, self._process, number, count, int(own), passes)

"""A process's events, as lines of JSON. Its clock leaves out the hook's own time."""

from __future__ import annotations

import atexit
import json
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

_FLUSH_S = 0.2


class Log:
    def __init__(self, folder: str, plan: dict[str, Any]) -> None:
        self._folder = folder
        self._unit, self._first, self._last = plan["unit"], plan["first"], plan["last"]
        # What changes over the last quarter of the steps is still changing.
        self._late = self._last - max((self._last - self._first) // 4, 1)
        self.wait_for_device: Callable[[], object] = bool
        self.at_first_step: list[Callable[[], object]] = []
        self.at_late_step: list[Callable[[], object]] = []
        self.at_last_step: list[Callable[[], object]] = []
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)
        atexit.register(self.flush)

    def _start_afresh(self) -> None:
        self._file = os.path.join(self._folder, f"events-{os.urandom(4).hex()}.jsonl")
        self._steps: Counter[str] = Counter()
        self._pending: defaultdict[str, list[Any]] = defaultdict(list)
        self._due = 0.0
        self._losses = 0
        self.is_done = False
        self.own_s = 0.0
        self.samples = 0
        self.elements = 0

    def add_loss(self, loss: Any) -> None:
        """It is read only at the next flush, since reading it waits for a GPU."""
        if not self.is_done:
            self._pending["losses"].append(loss)
            self._losses += 1

    def add(self, kind: str, value: Any) -> None:
        if not self.is_done:
            self._pending[kind].append(value)

    def step(self, unit: str) -> None:
        if self.is_done:
            return
        self._steps[unit] += 1
        number = self._steps[unit] if unit == self._unit else None
        is_marked = number in (self._first, self._late, self._last)
        flushes = is_marked or time.monotonic() > self._due
        if flushes:
            self.wait_for_device()
        now = time.monotonic()
        self.add("steps", (unit, now - self.own_s, self._losses, self.samples, self.elements))
        if self._steps[unit] == 1:
            self._observe(self.at_first_step)
        if number == self._late:
            self._observe(self.at_late_step)
        if number == self._last:
            self._observe(self.at_last_step)
            self.add("done", True)
        if flushes:
            self.flush()
        self.is_done = number == self._last
        self.own_s += time.monotonic() - now

    def _observe(self, observers: list[Callable[[], object]]) -> None:
        for observer in observers:
            try:
                observer()
            except Exception as error:  # that check is left out
                self.add("trouble", repr(error))

    def flush(self) -> None:
        pending, self._pending = self._pending, defaultdict(list)
        self._due = time.monotonic() + _FLUSH_S
        if not pending:
            return
        events = {
            **pending,
            "losses": [float(loss) for loss in pending["losses"]],
            "rows": [row for read in pending["rows"] for row in read()],
            "rank": [os.environ.get("RANK", "0")],
        }
        with open(self._file, "a") as file:
            file.write(json.dumps(events) + "\n")

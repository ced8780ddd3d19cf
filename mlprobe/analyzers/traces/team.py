"""The workers together: where their time went, and who held the others up."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mlprobe.analyzers.findings.finding import NOTICEABLE
from mlprobe.analyzers.traces.reduce import Worker
from mlprobe.analyzers.traces.waits import Waits
from mlprobe.analyzers.vocabulary import TracePart as Part
from mlprobe.importers.traces.kinds import EventKind

# Ranks that take turns at being last wait about equally. One that is always last hardly waits.
_HARDLY_WAITS = 1 / 3


@dataclass(frozen=True)
class Team:
    workers: list[Worker]
    waits: Waits

    @property
    def on_gpu(self) -> bool:
        return bool(self.workers[0].gpu)

    @property
    def misses_gpu(self) -> bool:
        """Whether the job plainly used GPUs whose events are not in the trace."""
        return not self.on_gpu and any(
            worker.has(EventKind.LAUNCH, EventKind.ENQUEUE) or worker.source.backend == "nccl"
            for worker in self.workers
        )

    @cached_property
    def processes(self) -> int:
        devices = Counter(
            (w.source.rank, w.source.host, w.source.pid, w.device) for w in self.workers
        )
        return sum({key[:3]: count for key, count in devices.items()}.values())

    @cached_property
    def world_size(self) -> int | None:
        return max(worker.source.world_size or 0 for worker in self.workers) or None

    @property
    def missing_ranks(self) -> int:
        return max((self.world_size or 0) - self.processes, 0)

    @cached_property
    def over_loopback(self) -> bool:
        """Gloo's traffic within one host costs CPU, and never meets a network."""
        hosts = {worker.source.host for worker in self.workers}
        one_host = len(hosts) == 1 and None not in hosts and self.processes == self.world_size
        return one_host and not any(w.has(EventKind.COLLECTIVE_KERNEL) for w in self.workers)

    @cached_property
    def seconds(self) -> pd.DataFrame:
        """A row for each worker, and a column for each part."""
        own = [[worker.split.seconds[part] for part in Part] for worker in self.workers]
        table = pd.DataFrame(own, columns=list(Part), dtype=float)
        table[Part.WAIT], table[Part.TRANSFER] = (
            self._by("worker", "lost_s"),
            self._by("worker", "moving_s"),
        )
        table[Part.COLLECTIVES] -= table[Part.WAIT] + table[Part.TRANSFER]
        return table.clip(lower=0)

    @cached_property
    def parts(self) -> dict[Part, float]:
        return {part: float(self.seconds[part].sum()) / self._total_s for part in Part}

    @cached_property
    def caused_s(self) -> np.ndarray:
        """For each worker, the time that the others lost while it came last."""
        return self._by("late", "lost_s")

    @cached_property
    def late(self) -> int | None:
        """The worker that keeps coming last, if one does."""
        if len(self.workers) < 2 or not self.caused_s.any():
            return None
        waited_s = self._by("worker", "wait_s")
        blamed = np.flatnonzero(self.caused_s >= self.caused_s.max() * _HARDLY_WAITS)
        # One that has just waited for the slow rank in one group comes late to the next.
        late = int(blamed[waited_s[blamed].argmin()])
        table = self.waits.table
        waiting = table[(table.late == late) & (table.worker != late)].worker.unique()
        steady = waited_s[late] <= _HARDLY_WAITS * np.median(waited_s[waiting])
        return late if steady and self.others_wait(late) >= NOTICEABLE else None

    def others_wait(self, late: int) -> float:
        """As a share of their own time."""
        others = self.seconds.drop(index=late)
        return float(others[Part.WAIT].sum() / max(others.to_numpy().sum(), 1e-12))

    @property
    def traced_s(self) -> float:
        """Of one worker."""
        return self._total_s / len(self.workers)

    def named(self, *kinds: EventKind) -> pd.DataFrame:
        """The `count` and `total_s` of each `name`, over all workers, the costliest first."""
        rows = [
            (name, count, worker.seconds[kind, name])
            for worker in self.workers
            for (kind, name), count in worker.counts.items()
            if kind in kinds
        ]
        table = pd.DataFrame(rows, columns=["name", "count", "total_s"])
        return table.groupby("name").sum().sort_values("total_s", ascending=False).reset_index()

    @cached_property
    def _total_s(self) -> float:
        return max(float(self.seconds.to_numpy().sum()), 1e-12)

    def _by(self, who: str, column: str) -> np.ndarray:
        table = self.waits.table
        seconds = table[column].fillna(0).to_numpy(float)
        return np.bincount(table[who].to_numpy(int), seconds, len(self.workers)).astype(float)

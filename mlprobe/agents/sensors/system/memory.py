"""The memory that each process holds, its limit, and out-of-memory kills.

/proc/PID/status costs the process nothing, but shows a fork's inherited pages as its own. Only
smaps_rollup tells them apart, and it holds the process's mmap lock while it walks every page. So
that is read of small forks alone, and seldom.
"""

import time
from dataclasses import dataclass
from pathlib import Path

from mlprobe.agents.budget import Budget
from mlprobe.agents.kernel import memory_limits
from mlprobe.agents.kernel.memory_limits import PROC, KillCount, counters
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.system.tree import Process, Tree
from mlprobe.recording.writer import Writer

_DENSE_US, _SPARSE_US = 250_000, 2_000_000
# Of the agent's CPU: for the cheap files, and as much again for smaps_rollup.
_BUDGET_PART = 0.06
# The walk takes up to 25 ms for each GB, so no mmap call of the job waits for much over 10 ms.
_MOST_WALKED_BYTES = 512 << 20
# A fork that inherited less cannot be miscounted by enough to matter.
_LEAST_INHERITED_BYTES = 16 << 20
# A younger fork may yet exec, or is still copying the pages that it always writes to.
_SETTLED_US = 1_000_000
# Smaller changes are left out of the recording, until a row is so old that a live view may lack it.
_GRAIN_BYTES, _STALE_US = 1 << 18, 20_000_000


@dataclass
class _Seen:
    image: int  # the address of its stack, which a fork shares with its parent until it execs
    walked_us: int
    inherited_bytes: int | None = None
    read_us: int = -_STALE_US
    rss_bytes: int = 0
    anonymous_bytes: int = 0


class Memory(Sensor):
    name = "memory"

    def __init__(self, writer: Writer, tree: Tree, budget: Budget) -> None:
        super().__init__(writer)
        self._tree, self._budget = tree, budget
        self._seen: dict[Process, _Seen] = {}
        self._followed: Process | None = None
        self._membership = ""
        self._stalled_read_us: int | None = None
        self._stalled_us = 0
        self._cgroups: list[Path] = []
        self._kills = KillCount([])
        self._read_us = self._next_read_us = self._next_walk_us = 0

    def start(self) -> None:
        if "RssAnon" not in counters(PROC / "self/status"):
            raise Unavailable(
                "This kernel does not split resident memory by kind, so pages that processes share"
                " may count twice. Linux 4.5 does."
            )

    def tick(self, t_us: int) -> None:
        if t_us >= self._next_read_us and self._tree.processes:
            began_s = time.thread_time()
            self.finish(t_us)
            pause_us = _DENSE_US if self._budget.dense_us(t_us) else _SPARSE_US
            self._next_read_us = t_us + max(pause_us, self._repaid_us(t_us, began_s))

    def survey(self, t_us: int) -> None:
        forks = [
            (process, seen)
            for process, seen in self._seen.items()
            if (seen.inherited_bytes or 0) >= _LEAST_INHERITED_BYTES
            and process.stat.rss_bytes <= _MOST_WALKED_BYTES
            and t_us - seen.walked_us >= _SETTLED_US
        ]
        if forks and t_us >= self._next_walk_us:
            began_s = time.thread_time()
            self._walk(t_us, *min(forks, key=lambda fork: fork[1].walked_us))
            self._next_walk_us = t_us + self._repaid_us(t_us, began_s)

    def finish(self, t_us: int) -> None:
        if kills := self._kills.new():
            self.writer.add("oom_kills", t_us, t_us - self._read_us, kills)
        self._read_us = t_us
        if self._tree.processes:
            self._read_processes(t_us)
            self._follow_the_largest()
            self._read_limit(t_us)

    def _read_limit(self, t_us: int) -> None:
        limit = memory_limits.tightest(self._cgroups)
        if limit.stalled_us >= 0:  # one total, whichever cgroups it passes through
            before_us = limit.stalled_us if self._stalled_read_us is None else self._stalled_read_us
            self._stalled_us += limit.stalled_us - before_us
            self._stalled_read_us = limit.stalled_us
            limit = limit._replace(stalled_us=self._stalled_us)
        self.writer.add("memory", t_us, *map(int, limit))
        self.delivered()

    def _repaid_us(self, t_us: int, began_s: float) -> int:
        cores = self._budget.agent_cores(t_us) * _BUDGET_PART
        return int((time.thread_time() - began_s) / cores * 1e6)

    def _read_processes(self, t_us: int) -> None:
        before, self._seen = self._seen, {}
        eldest: dict[int, Process] = {}
        for process in self._tree.processes.values():
            image = process.stat.stack_address or -process.pid  # 0 if the kernel hides it
            seen = before.get(process)
            seen = self._seen[process] = (
                seen if seen and seen.image == image else _Seen(image, t_us)
            )
            # What a family shares is charged to its eldest.
            donor = None if eldest.setdefault(image, process) is process else eldest[image]
            if (parent := self._tree.processes.get(process.stat.parent_pid)) in self._seen:
                donor = parent if donor and self._seen[parent].image == image else donor
            changed = abs(process.stat.rss_bytes - seen.rss_bytes) >= _GRAIN_BYTES
            if changed or t_us - seen.read_us >= _STALE_US or (seen.inherited_bytes and not donor):
                self._read_process(t_us, process, self._seen[donor].anonymous_bytes if donor else 0)

    def _read_process(self, t_us: int, process: Process, donor_bytes: int) -> None:
        seen, status = self._seen[process], counters(PROC / f"{process.pid}/status")
        if "RssAnon" not in status:  # it is ending
            return
        seen.read_us = t_us
        seen.rss_bytes, seen.anonymous_bytes = process.stat.rss_bytes, status["RssAnon"]
        most_bytes = donor_bytes if seen.inherited_bytes is None else seen.inherited_bytes
        seen.inherited_bytes = min(most_bytes, seen.anonymous_bytes) if donor_bytes else 0
        self.writer.add(
            "process_memory",
            *(t_us, process.serial, seen.anonymous_bytes, seen.inherited_bytes),
            *(status["RssShmem"], status.get("VmSwap", 0)),
            int(seen.rss_bytes > _MOST_WALKED_BYTES),
        )

    def _follow_the_largest(self) -> None:
        """A launcher may move the job into a cgroup of its own, and ssh is in none of the job's."""
        largest = max(self._tree.processes.values(), key=lambda process: process.stat.rss_bytes)
        followed = self._followed
        # Equals in different cgroups would otherwise take turns.
        if not (
            followed and followed.alive and 2 * followed.stat.rss_bytes > largest.stat.rss_bytes
        ):
            followed = self._followed = largest
        if (membership := memory_limits.membership_of(followed.pid)) not in ("", self._membership):
            self._membership, self._cgroups = membership, memory_limits.memory_cgroups(membership)
            self._kills = KillCount(self._cgroups)
            self._stalled_read_us = None

    def _walk(self, t_us: int, process: Process, seen: _Seen) -> None:
        seen.walked_us = t_us
        if "Anonymous" in (pages := counters(PROC / f"{process.pid}/smaps_rollup")):
            own_bytes = min(pages["Private_Dirty"], pages.get("Pss_Anon", pages["Anonymous"]))
            self.writer.add("fork_memory", t_us, process.serial, pages["Anonymous"] - own_bytes)

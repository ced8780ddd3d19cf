"""The memory that each process holds, its limit, and out-of-memory kills.

/proc/PID/status costs the process nothing, but shows a fork's inherited pages as its own, and does
not change when the fork copies one. A sample of the fork's pages tells the two apart.
"""

import contextlib
import itertools
import mmap
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mlprobe.agents.budget import Budget
from mlprobe.agents.kernel import memory_limits, pages
from mlprobe.agents.kernel.headroom import CGROUPS, cgroup_root
from mlprobe.agents.kernel.memory_limits import PROC, KillCount, counters
from mlprobe.agents.sensors.sensor import Sensor, Unavailable
from mlprobe.agents.sensors.system.tree import Process, Tree
from mlprobe.recording.writer import Writer

_DENSE_US, _SPARSE_US = 250_000, 2_000_000
# Of the agent's CPU. Forks start and copy in bursts, so what goes unspent is kept for a while.
_BUDGET_PART, _SAVED_US = 0.12, 30_000_000
# Each fork is sampled at so many places. Errors average out over many forks, but not over few.
_PLACES_OF_A_FORK, _FEWEST_PLACES, _MOST_PLACES = 32, 128, 2048
# Each copy is a page fault. Forks are sampled again once they may, between them, have copied this
# part of their parent.
_COPIED_PART = 0.03
# A child of vfork runs in its parent's own memory until it execs, and makes fewer faults than this.
_FAULTS_OF_A_FORK = 50
# Shared memory is looked into once a process has gained or lost this much, and a quarter of it.
_SHMEM_GRAIN_BYTES, _SHMEM_GRAIN_PART = 8 << 20, 0.25
# Smaller changes are left out of the recording, until a row is so old that a live view may lack it.
_GRAIN_BYTES, _STALE_US = 1 << 18, 20_000_000


@dataclass
class _Fork:
    """Where a fork's pages are sampled. The places stay the same, so the figure does not waver."""

    places: list[pages.Place]
    anonymous_bytes: int  # when they were chosen
    resident_bytes: int  # the same, with pages that were only ever read, which take no memory


@dataclass
class _Seen:
    image: int  # the address of its stack, which a fork shares with its parent until it execs
    inherited_bytes: int | None = None
    read_us: int = -_STALE_US
    rss_bytes: int = 0
    anonymous_bytes: int = 0
    anonymous_before_bytes: int = 0  # as this reading began
    shmem_bytes: int = 0
    fork: _Fork | None = None
    sampled_faults: int = 0
    refused: bool = False  # the kernel will not show its pages
    pieces: dict[tuple[bytes, bytes], int] = field(default_factory=dict)  # of shared memory
    listed_shmem_bytes: int = 0  # when those were read


class Memory(Sensor):
    name = "memory"

    def __init__(self, writer: Writer, tree: Tree, budget: Budget) -> None:
        super().__init__(writer)
        self._tree, self._budget = tree, budget
        self._seen: dict[Process, _Seen] = {}
        self._followed: Process | None = None
        self._place = ("", CGROUPS)
        self._stalled_read_us: int | None = None
        self._stalled_us = 0
        self._cgroups: list[Path] = []
        self._kills = KillCount([])
        self._read_us = self._next_read_us = self._most_shmem_bytes = 0
        self._repaid_us = -_SAVED_US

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
            if self._budget.team_fills_the_cores:  # a reading costs as much as two stacks
                pause_us = _SPARSE_US
            cores = self._budget.agent_cores(t_us) * _BUDGET_PART
            cost_us = int((time.thread_time() - began_s) / cores * 1e6)
            self._repaid_us = max(self._repaid_us, t_us - _SAVED_US) + cost_us
            self._next_read_us = max(t_us + pause_us, self._repaid_us)

    def finish(self, t_us: int) -> None:
        if kills := self._kills.new():
            self.writer.add("oom_kills", t_us, t_us - self._read_us, kills)
        self._read_us = t_us
        self._tree.refresh(t_us)  # or one that has ended would be charged beside its heir
        if self._tree.processes:
            self._read_processes(t_us)
            self._read_shared_memory(t_us)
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

    def _read_processes(self, t_us: int) -> None:
        donors = self._find_donors()
        families: dict[Process, list[Process]] = {}
        for fork, donor in donors.items():
            families.setdefault(donor, []).append(fork)
        shared_bytes: dict[Process, int] = {}
        for donor, forks in families.items():
            shared_bytes |= self._sample_forks(donor, forks)
        for process, seen in self._seen.items():
            most_bytes = self._most_inherited_bytes(seen, donors.get(process))
            most_bytes = min(most_bytes, shared_bytes.get(process, most_bytes))
            copied = most_bytes < (seen.inherited_bytes or 0)
            resized = abs(process.stat.rss_bytes - seen.rss_bytes) >= _GRAIN_BYTES
            # After the sample, so that pages which a fork has just freed are not taken for copies.
            if copied or resized or t_us - seen.read_us >= _STALE_US:
                self._read_process(t_us, process, most_bytes)

    def _find_donors(self) -> dict[Process, Process]:
        """For each fork, who is charged for what it shares: its parent, or its family's eldest."""
        before, self._seen = self._seen, {}
        eldest: dict[int, Process] = {}
        donors = {}
        for process in self._tree.processes.values():
            image = process.stat.stack_address or -process.pid  # 0 if the kernel hides it
            seen = before.get(process)
            if not seen or seen.image != image:
                seen = _Seen(image)
            seen.anonymous_before_bytes = seen.anonymous_bytes
            self._seen[process] = seen
            parent = self._tree.processes.get(process.stat.parent_pid)
            if parent in self._seen and self._seen[parent].image == image:
                donors[process] = parent
            elif eldest.setdefault(image, process) is not process:
                donors[process] = eldest[image]
        return donors

    def _most_inherited_bytes(self, seen: _Seen, donor: Process | None) -> int:
        if not donor:
            return 0
        if seen.inherited_bytes is not None:
            return seen.inherited_bytes
        return max(self._seen[donor].anonymous_bytes, self._seen[donor].anonymous_before_bytes)

    def _sample_forks(self, donor: Process, forks: list[Process]) -> dict[Process, int]:
        """The bytes that each still shares, of those for which that may have changed."""
        forks = [
            process
            for process in forks
            if process.stat.page_faults >= _FAULTS_OF_A_FORK and not self._seen[process].refused
        ]
        # What the donor has rewritten or freed lives on in its forks, and the first is charged.
        due = forks[:1] + [one for one in forks[1:] if self._has_faulted(one, len(forks))]
        new = [process for process in forks if not self._seen[process].fork]
        if any(not self._seen[process].fork for process in due):
            with self._reading_pages_of(new[-1]):
                self._choose_places(new)
        shared_bytes = {}
        for process in due:
            seen = self._seen[process]
            if not (fork := seen.fork):
                continue
            with self._reading_pages_of(process):
                with_pid = donor.pid if process is forks[0] else None
                part = pages.shared_part(fork.places, process.pid, with_pid)
                own_bytes = int((1 - part) * fork.resident_bytes)
                shared_bytes[process] = max(fork.anonymous_bytes - own_bytes, 0)
                seen.sampled_faults = process.stat.page_faults
        return shared_bytes

    def _has_faulted(self, process: Process, forks: int) -> bool:
        seen = self._seen[process]
        faulted_bytes = (process.stat.page_faults - seen.sampled_faults) * mmap.PAGESIZE
        return faulted_bytes * forks >= _COPIED_PART * process.stat.rss_bytes

    def _choose_places(self, forks: list[Process]) -> None:
        """Forks of one parent have their pages at the same addresses, and the youngest has most."""
        wanted = min(max(_PLACES_OF_A_FORK * len(forks), _FEWEST_PLACES), _MOST_PLACES)
        sample = pages.choose_sample(forks[-1].pid, wanted)
        anonymous_bytes = counters(PROC / f"{forks[-1].pid}/status").get("RssAnon")
        if not sample.places or not anonymous_bytes:  # it is ending
            return
        each = max(_PLACES_OF_A_FORK, wanted // len(forks))
        places = itertools.cycle(sample.places)
        for process in forks:
            self._seen[process].fork = _Fork(
                list(itertools.islice(places, each)),
                anonymous_bytes,
                max(sample.resident_bytes, anonymous_bytes),
            )

    @contextlib.contextmanager
    def _reading_pages_of(self, process: Process) -> Iterator[None]:
        try:
            yield
        except ProcessLookupError:
            pass
        except OSError:
            if "RssAnon" in counters(PROC / f"{process.pid}/status"):  # or it has ended
                self._seen[process].refused = True
                self._seen[process].read_us = -_STALE_US
                self.fell_short(
                    "The kernel does not show a fork's pages, so those that it copied from its"
                    " parent are estimated from the cgroup, or left out where there is none."
                )

    def _read_process(self, t_us: int, process: Process, most_inherited_bytes: int) -> None:
        seen, status = self._seen[process], counters(PROC / f"{process.pid}/status")
        if "RssAnon" not in status:  # it is ending
            return
        seen.read_us = t_us
        seen.rss_bytes = process.stat.rss_bytes
        seen.anonymous_bytes = status["RssAnon"]
        seen.shmem_bytes = status["RssShmem"]
        seen.inherited_bytes = min(most_inherited_bytes, seen.anonymous_bytes)
        self.writer.add(
            "process_memory",
            *(t_us, process.serial, seen.anonymous_bytes, seen.inherited_bytes),
            *(seen.shmem_bytes, status.get("VmSwap", 0), int(seen.refused)),
        )

    def _read_shared_memory(self, t_us: int) -> None:
        """Processes may map the same pieces or each its own, and their status does not say."""
        if sum(seen.shmem_bytes >= _SHMEM_GRAIN_BYTES for seen in self._seen.values()) < 2:
            most_bytes = 0
        else:
            pieces: dict[tuple[bytes, bytes], int] = {}
            for process, seen in self._seen.items():
                grain_bytes = max(_SHMEM_GRAIN_BYTES, _SHMEM_GRAIN_PART * seen.listed_shmem_bytes)
                if abs(seen.shmem_bytes - seen.listed_shmem_bytes) >= grain_bytes:
                    seen.listed_shmem_bytes = seen.shmem_bytes
                    with contextlib.suppress(OSError):
                        seen.pieces = pages.shared_memory_pieces(process.pid)
                pieces |= seen.pieces
            # A piece may be far larger than the part of it that is in use.
            most_bytes = min(sum(pieces.values()), counters(PROC / "meminfo")["Shmem"])
        if abs(most_bytes - self._most_shmem_bytes) >= _GRAIN_BYTES:
            self._most_shmem_bytes = most_bytes
            self.writer.add("shared_memory", t_us, most_bytes)

    def _follow_the_largest(self) -> None:
        """A launcher may move the job into a cgroup of its own, and ssh is in none of the job's."""
        largest = max(self._tree.processes.values(), key=lambda process: process.stat.rss_bytes)
        followed = self._followed
        # Equals in different cgroups would otherwise take turns.
        if not (
            followed and followed.alive and 2 * followed.stat.rss_bytes > largest.stat.rss_bytes
        ):
            followed = self._followed = largest
        membership = memory_limits.membership_of(followed.pid)
        place = (membership, cgroup_root(followed.pid, membership, CGROUPS))
        if membership and place != self._place:
            self._place, self._cgroups = place, memory_limits.memory_cgroups(*place)
            self._kills = KillCount(self._cgroups)
            self._stalled_read_us = None

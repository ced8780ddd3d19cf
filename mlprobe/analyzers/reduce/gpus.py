"""Each GPU's figures, and which GPUs are a process's own among those that it holds open."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np
import pandas as pd

from mlprobe.analyzers.grid import Series
from mlprobe.analyzers.reduce.clock import Clock
from mlprobe.recording.ranks import SIZE_VARIABLES, local_rank_of, rank_of
from mlprobe.recording.reader import Recording
from mlprobe.recording.schema import MIG_STRIDE, UNREAD

# Ranks often leave a bare context on GPU 0 too. It has under this part of their own GPU's memory,
# or of its utilisation.
_STRAY = 0.5
# GPUs whose mean utilisation is this close give the same verdict, whichever is the job's.
_ALIKE = 0.15
# Bits of NVML's clock event reasons.
_POWER_CAP, _HARDWARE, _THERMAL = 0x04, 0x08 | 0x80, 0x20 | 0x40


class KnownBy(StrEnum):
    """How a GPU was told to be a process's own."""

    PID = auto()
    VISIBLE_DEVICES = auto()
    LOCAL_RANK = auto()
    ELIMINATION = auto()
    GUESS = auto()


@dataclass(frozen=True, eq=False)
class Gpu:
    """A series has a mean for each bin. What NVML refused is `None`, or left out."""

    id: int
    name: str
    busy: Series | None  # a share, whoever's work it is
    memory_bytes: int | None  # at its peak
    facts: dict[str, int] = field(default_factory=dict)  # by the columns of `gpu_devices`
    counters: dict[str, Series] = field(default_factory=dict)  # by those of `gpu_counters`
    # By their cause, the share of each bin for which its clock was held down.
    throttled: dict[str, Series] = field(default_factory=dict)
    # Processes that this agent did not record, by pid, each with its utilisation if NVML gave it.
    others: dict[int, Series | None] = field(default_factory=dict)

    @property
    def index(self) -> int:
        """As nvidia-smi has it. Without NVML, it is the number of its device file."""
        return self.facts.get("number", self.id % MIG_STRIDE)

    @property
    def mig_index(self) -> int | None:
        return self.id // MIG_STRIDE - 1 if self.id >= MIG_STRIDE else None

    @property
    def label(self) -> str:
        return f"GPU {self.index}" + ("" if self.mig_index is None else f" (MIG {self.mig_index})")

    @property
    def own_busy(self) -> Series | None:
        theirs = sum(busy for busy in self.others.values() if busy is not None)
        return None if self.busy is None else (self.busy - theirs).clip(0)


@dataclass(frozen=True)
class Use:
    """The GPUs that a process works on. Without `known_by`, it is only one or more of these."""

    gpus: tuple[Gpu, ...] = ()
    known_by: KnownBy | None = None

    @property
    def busy(self) -> Series | None:
        """The share of each bin in which the busiest had work of the job's, running or queued.

        Programs on one GPU take turns, so that work waits for at most as long as it runs.
        """
        pairs = ((gpu.busy, gpu.own_busy) for gpu in self.gpus)
        seen = [np.minimum(a, 2 * own) for a, own in pairs if a is not None and own is not None]
        return np.max(seen, axis=0) if seen and self.known_by else None

    @property
    def sm_active(self) -> Series | None:
        seen = [gpu.counters["sm_percent"] for gpu in self.gpus if "sm_percent" in gpu.counters]
        return np.max(seen, axis=0) / 100 if seen and self.known_by else None


class _User(NamedTuple):
    """A pid that NVML listed on a GPU."""

    work: int  # the sum of its readings of utilisation
    memory_bytes: int
    here: bool


class _Turn(NamedTuple):
    """A process's place among those that one parent started."""

    number: int
    among: int


def _turns(recording: Recording, holders: set[int]) -> dict[int, _Turn]:
    """Where ranks have no local ranks of their own, their ranks give their order. Those of
    `multiprocessing.spawn` have neither, and are started in turn."""
    broods: dict[int, dict[int, tuple[list[str], dict[str, str]]]] = defaultdict(dict)
    for _, serial, parent, _, command, _, variables in recording["processes"].to_numpy():
        if serial in holders:
            broods[parent][serial] = command, variables
    turns: dict[int, _Turn] = {}
    for brood in broods.values():
        ranks = {serial: rank_of(variables) or 0 for serial, (_, variables) in brood.items()}
        local_ranks = {local_rank_of(variables) for _, variables in brood.values()}
        spawned = all("--multiprocessing-fork" in command for command, _ in brood.values())
        numbered = len(set(ranks.values())) == len(brood)
        if len(brood) > 1 and len(local_ranks) == 1 and (numbered or spawned):
            order = sorted(brood, key=lambda serial: (ranks[serial], serial))
            turns |= {serial: _Turn(number, len(brood)) for number, serial in enumerate(order)}
    return turns


class GpuReducer:
    def __init__(self, recording: Recording, clock: Clock) -> None:
        self._clock = clock
        self._middles_s = (np.arange(clock.grid.bins) + 0.5) * clock.grid.step_s
        self._visible = {row[1]: row[2] for row in recording["gpu_visible"].to_numpy()}
        self._processes = {row[1]: (row[3], row[6]) for row in recording["processes"].to_numpy()}
        self._users = users = recording["gpu_users"]
        holdings = recording["holdings"]
        holders = set(holdings.process[holdings.gpus.map(bool).astype(bool)])
        self._turns = _turns(recording, holders)
        exits = recording["exits"]
        ends_us = exits.t_us[exits.process.isin(holders)]
        self._saw_the_end = recording.closed and 0 < len(ends_us) == len(holders)
        self._others = self._other_pids(holders, ends_us.max() if self._saw_the_end else np.inf)
        self._counted = set(recording["gpu_counters"].gpu)
        # A job may fork thousands of loaders that hold its GPUs, so this is summed only once.
        self._listed: dict[int, dict[int, _User]] = defaultdict(dict)
        for (gpu, pid), rows in users[users.listed == 1].groupby(["gpu", "pid"]):
            self._listed[int(str(gpu))][int(str(pid))] = _User(
                rows.busy_percent.clip(lower=0).sum(),
                max(rows.memory_bytes.max(), 0),
                bool(rows.here.any()),
            )
        self._gpus = {
            int(str(gpu)): self._gpu(recording, int(str(gpu)), rows)
            for gpu, rows in recording["gpus"].groupby("gpu")
        }

    def use(self, serial: int, held: frozenset[int]) -> Use | None:
        """`None` if it works on no GPU, whatever it holds."""
        pid, variables = self._processes.get(serial, (0, {}))
        gpus = [gpu for gpu in self._gpus.values() if gpu.id % MIG_STRIDE in held]
        # NVML's word comes first: a script may have changed CUDA_VISIBLE_DEVICES since it started.
        if listed := self._by_pid(pid, gpus):
            return Use(listed, KnownBy.PID)
        if (visible := self._visible.get(serial)) == []:
            return None
        if not gpus:
            return Use()
        could = [gpu for gpu in gpus if gpu.id in (visible or ())] or gpus
        used = [gpu for gpu in could if self._may_be_used(gpu, alone=len(could) == 1)]
        if not used:
            return None
        free = [gpu for gpu in used if not self._has_only_others(gpu)]
        if not free:
            surely = all(user.here for gpu in used for user in self._listed[gpu.id].values())
            return None if surely else _unless_unlike(used)
        if len(free) == 1:
            named = len(could) == 1 < len(gpus)
            return Use(tuple(free), KnownBy.VISIBLE_DEVICES if named else KnownBy.ELIMINATION)
        # By custom, each of several ranks takes the GPU that CUDA numbers as its local rank.
        several = any(variables.get(name, "1") != "1" for name in SIZE_VARIABLES)
        local = local_rank_of(variables) if several else None
        if turn := self._turns.get(serial):
            local = turn.number if turn.among == len(free) else None
        by_rank = dict(enumerate(visible or ())).get(-1 if local is None else local)
        if own := [gpu for gpu in free if gpu.id == by_rank]:
            return Use(tuple(own), KnownBy.LOCAL_RANK)
        if all(self._has_only_the_job(gpu) for gpu in free):
            return Use(tuple(free), KnownBy.ELIMINATION)
        return _unless_unlike(free)

    def _by_pid(self, pid: int, gpus: list[Gpu]) -> tuple[Gpu, ...]:
        on = {gpu: self._listed[gpu.id][pid] for gpu in gpus if pid in self._listed[gpu.id]}
        works = any(user.work for user in on.values())
        weights = {gpu: user.work if works else user.memory_bytes for gpu, user in on.items()}
        return tuple(gpu for gpu in on if weights[gpu] >= _STRAY * max(weights.values()))

    def _may_be_used(self, gpu: Gpu, alone: bool) -> bool:
        if gpu.facts:  # then an idle GPU without users has no counters
            return gpu.id in self._counted
        return alone or gpu.busy is None or bool(gpu.busy.any())

    def _pids_on(self, gpu: Gpu) -> set[int]:
        return set(self._listed[gpu.id])

    def _has_only_others(self, gpu: Gpu) -> bool:
        return bool(pids := self._pids_on(gpu)) and pids <= self._others

    def _has_only_the_job(self, gpu: Gpu) -> bool:
        """Its users all went when the job did."""
        return self._saw_the_end and bool(pids := self._pids_on(gpu)) and not pids & self._others

    def _other_pids(self, holders: set[int], end_us: float) -> set[int]:
        """Those that surely are not the job's. In a container, NVML's pids may be the host's."""
        users = self._users
        own = {self._processes[serial][0] for serial in holders & self._processes.keys()}
        everyones = {pid for pid, _ in self._processes.values()}
        others = set(users.pid[users.here == 1]) - everyones
        # A driver that gives the job's pids as we know them gives all that it lists in that way.
        if own & (listed := set(users.pid[users.listed == 1])):
            others |= listed - everyones
        return others | (set(users.pid[(users.t_us > end_us) & (users.listed == 1)]) - own)

    def _gpu(self, recording: Recording, gpu: int, rows: pd.DataFrame) -> Gpu:
        described, counted, users = (
            table[table.gpu == gpu].drop(columns="gpu")
            for table in (recording["gpu_devices"], recording["gpu_counters"], self._users)
        )
        facts = {str(k): v for row in described.to_dict("records") for k, v in row.items()}
        facts = {name: value for name, value in facts.items() if value != UNREAD}
        counters = {
            column: series
            for column in counted.columns.drop(["t_us", "clock_events"])
            if (series := self._series(counted.t_us, counted[column])) is not None
        }
        others = users[users.pid.isin(self._others)]
        # If every pid seems another's, one may be the job's own, whose context was slow to go.
        if self._listed[gpu].keys() <= self._others:
            others = others[others.here == 1]
        return Gpu(
            id=gpu,
            name=rows.name.iloc[-1],
            busy=self._share(rows.t_us, rows.busy_percent),
            memory_bytes=int(peak) if (peak := rows.memory_bytes.max()) != UNREAD else None,
            facts=facts,
            counters=counters,
            throttled=self._throttled(counted, facts),
            others={int(str(pid)): self._of_user(own) for pid, own in others.groupby("pid")},
        )

    def _of_user(self, rows: pd.DataFrame) -> Series | None:
        if (busy := self._share(rows.t_us, rows.busy_percent)) is None:
            return None
        # Its first reading covers the time before it, and it may have left soon after its last.
        times_s = self._clock.seconds(rows.t_us)
        gap_s = np.median(np.diff(times_s)) if len(times_s) > 1 else 1.0
        return (
            busy * (self._middles_s > times_s[0] - gap_s) * (self._middles_s < times_s[-1] + gap_s)
        )

    def _throttled(self, rows: pd.DataFrame, facts: dict[str, int]) -> dict[str, Series]:
        # A GPU at full load runs into its power limit by design. Only one that was lowered counts.
        lowered = facts.get("power_limit_mw", np.inf) < facts.get("default_power_limit_mw", 0)
        masks = {"heat": _THERMAL, "power_supply": _HARDWARE, "power_limit": _POWER_CAP * lowered}
        rows = rows[rows.clock_events != UNREAD]
        events, throttled = rows.clock_events.to_numpy(), {}
        for cause, mask in masks.items():
            if (series := self._series(rows.t_us, pd.Series(events & mask > 0))) is not None:
                throttled[cause] = series
            events = events * (events & mask == 0)  # heat sets the hardware's own bit too
        return throttled

    def _share(self, t_us: pd.Series, percents: pd.Series) -> Series | None:
        return None if (series := self._series(t_us, percents)) is None else series / 100

    def _series(self, t_us: pd.Series, figures: pd.Series) -> Series | None:
        """A bin that is wider than the gaps between readings has their mean."""
        values = figures.to_numpy(dtype=float)
        if not (read := values != UNREAD).any():
            return None
        times_s, values, grid = self._clock.seconds(t_us)[read], values[read], self._clock.grid
        counts = grid.count(times_s, np.ones(len(values)))
        means = grid.count(times_s, values) / counts.clip(1)
        return np.where(counts > 1, means, np.interp(self._middles_s, times_s, values))


def _unless_unlike(gpus: list[Gpu]) -> Use:
    """Nothing says which of them are the process's, which matters only if they differ."""
    means = [gpu.busy.mean() for gpu in gpus if gpu.busy is not None]
    return Use(tuple(gpus), KnownBy.GUESS if means and np.ptp(means) <= _ALIKE else None)

"""What each process held, with shared pages counted once, and who was killed for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.reduce.clock import Clock
from mlprobe.recording.reader import Recording

_SIGKILL = -9
# A killed process gives its pages back before it is seen to end.
_DYING_US = 3_000_000
# The kernel kills the largest process, so one far smaller than its fellows ended for another cause.
_VICTIM_PART = 0.5
_Key = TypeVar("_Key")


class Kill(NamedTuple):
    at_s: float
    pid: int | None  # None where the agent was killed first, and so did not see


@dataclass(frozen=True)
class Memory(Generic[_Key]):
    """A series has the bytes in the middle of each bin, and NaN where there was no reading."""

    job: Series
    used: Series  # by everything under the limit
    by_process: dict[_Key, Series]
    peak_bytes: int
    peak_used_bytes: int
    peaks: dict[_Key, int]
    limit_bytes: int
    of_cgroup: bool
    pause_s: float  # between readings
    shared_once: bool  # false where resident sizes are all that was recorded
    stalled: Series  # seconds for which the job's cgroup waited for memory
    swapped_bytes: int
    kill: Kill | None
    agent_killed_s: float | None


class _Held(NamedTuple):
    during: slice  # of the readings
    own: Series
    shmem: Series
    unread: Series  # inherited by a fork whose pages could not be read, so perhaps copied since


def reduce_memory(
    recording: Recording, clock: Clock, lasting: dict[int, _Key]
) -> Memory[_Key] | None:
    """Only the `lasting` processes, by serial number, get a series of their own."""
    limits, host, header = recording["memory"], recording["host"], recording.header
    shared_once = not limits.empty
    times_us = (limits if shared_once else host).t_us.to_numpy()
    held = dict((_measured if shared_once else _resident)(recording, times_us))
    kill, agent_killed_s = _kill(recording, clock), None
    if len(recording["aftermath"]):
        agent_killed_s = float(clock.seconds(recording.end_us))
    if not held:
        return None
    if shared_once:
        used, last = limits.used_bytes.to_numpy(), limits.iloc[-1]
        limit_bytes, of_cgroup = int(last.limit_bytes), bool(last.of_cgroup)
        # Until the job entered its cgroup, another limit was read.
        used = np.where(limits.limit_bytes == limit_bytes, used, 0)
        mapped_bytes = _mapped_bytes(recording, times_us)
        own = _counted_once(held, limits.own_cgroup_bytes.to_numpy(), mapped_bytes)
    else:
        used = header.memory_bytes - host.available_bytes.to_numpy()
        limit_bytes, of_cgroup = header.memory_bytes, False
        own = {serial: one.own for serial, one in held.items()}
    job = np.zeros(len(times_us))
    for serial, series in own.items():
        job[held[serial].during] += series
    times_s, grid = clock.seconds(times_us), clock.grid
    middles_s = (np.arange(grid.bins) + 0.5) * grid.step_s

    def binned(series: Series, during: slice = slice(None)) -> Series:
        first, last = grid.bin_of(times_s[during][[0, -1]])
        values = np.full(grid.bins, np.nan, np.float32)
        values[first : last + 1] = np.interp(middles_s[first : last + 1], times_s[during], series)
        return values

    stalls = limits[limits.stalled_us >= 0]
    swapped = recording["process_memory"].swapped_bytes.to_numpy()
    return Memory(
        job=binned(job),
        used=binned(np.maximum(used, job)),
        by_process={lasting[n]: binned(own[n], held[n].during) for n in own if n in lasting},
        peak_bytes=int(job.max()),
        peak_used_bytes=int(max(used.max(), job.max())),
        peaks={lasting[n]: int(own[n].max()) for n in own if n in lasting},
        limit_bytes=limit_bytes,
        of_cgroup=of_cgroup,
        pause_s=float(np.ptp(times_s) / max(len(times_s) - 1, 1)),
        shared_once=shared_once,
        stalled=clock.increments(stalls.t_us, stalls.stalled_us / 1e6),
        swapped_bytes=int(swapped.max(initial=0)),
        kill=kill,
        agent_killed_s=agent_killed_s,
    )


def _readings(
    recording: Recording, table: str, times_us: NDArray[np.int64]
) -> Iterator[tuple[int, slice, NDArray[np.intp]]]:
    """For each process, the readings in its life, and the table's row that holds at each."""
    rows, described = recording[table], recording["processes"]
    born_us = dict(zip(described.process[::-1], described.t_us[::-1], strict=True))
    ended_us = dict(zip(recording["exits"].process, recording["exits"].t_us, strict=True))
    rows_us = rows.t_us.to_numpy()
    for key, own in rows.groupby("process").indices.items():
        serial = int(str(key))
        edges = np.searchsorted(times_us, [born_us.get(serial, 0), ended_us.get(serial, np.inf)])
        if edges[0] < edges[1]:
            during = slice(*edges.tolist())
            latest = np.searchsorted(rows_us[own], times_us[during], side="right") - 1
            yield serial, during, np.asarray(own)[latest.clip(0)]


def _measured(recording: Recording, times_us: NDArray[np.int64]) -> Iterator[tuple[int, _Held]]:
    table = {str(name): column.to_numpy() for name, column in recording["process_memory"].items()}
    for serial, during, rows in _readings(recording, "process_memory", times_us):
        inherited = table["inherited_bytes"][rows].astype(float)
        own = table["anonymous_bytes"][rows] - inherited
        unread = inherited * table["too_large"][rows]
        yield serial, _Held(during, own, table["shmem_bytes"][rows].astype(float), unread)


def _resident(recording: Recording, times_us: NDArray[np.int64]) -> Iterator[tuple[int, _Held]]:
    """A child with its parent's command is taken for a fork, which begins with shared pages."""
    described = recording["processes"].drop_duplicates("process", keep="last")
    commands = dict(zip(described.process, described.command, strict=True))
    parents = dict(zip(described.process, described.parent, strict=True))
    rss = recording["usage"].rss_bytes.to_numpy().astype(float)
    for serial, during, rows in _readings(recording, "usage", times_us):
        forked = commands.get(serial) == commands.get(parents.get(serial, -1))
        own = (rss[rows] - rss[rows[0]] * forked).clip(0)
        yield serial, _Held(during, own, own * 0, own * 0)


def _mapped_bytes(recording: Recording, times_us: NDArray[np.int64]) -> Series:
    """At each reading, the size of all the pieces of shared memory. It is 0 where not known."""
    rows = recording["shared_memory"]
    sizes = np.concatenate([[0.0], rows.most_bytes])
    return sizes[np.searchsorted(rows.t_us, times_us, side="right")]


def _counted_once(
    held: dict[int, _Held], cgroup_bytes: NDArray[np.int64], mapped_bytes: Series
) -> dict[int, Series]:
    own, shmem, most_shmem, unread = np.zeros((4, len(cgroup_bytes)))
    for one in held.values():
        own[one.during] += one.own
        shmem[one.during] += one.shmem
        most_shmem[one.during] = np.maximum(most_shmem[one.during], one.shmem)
        unread[one.during] += one.unread
    # Between them, processes hold at least what one does, and at most the sum.
    all_shmem = mapped_bytes.clip(most_shmem, shmem)
    shmem_part = ratio(all_shmem, shmem)
    # What the cgroup gains beyond its known processes is the pages that those forks have copied.
    beyond = cgroup_bytes - own - all_shmem
    copied_part = ratio(beyond - max(beyond[0] - unread[0], 0), unread).clip(0, 1)
    return {
        serial: one.own + one.shmem * shmem_part[one.during] + one.unread * copied_part[one.during]
        for serial, one in held.items()
    }


def _kill(recording: Recording, clock: Clock) -> Kill | None:
    """The kernel counts kills by cgroup, so one is the job's only if a process of it ended too."""
    described = recording["processes"].drop_duplicates("process").set_index("process")
    ended_us = recording["exits"].set_index("process").t_us
    usage, outcome, kills = recording["usage"], recording["outcome"], recording["oom_kills"]
    exit_code = int(outcome.exit_code.iloc[0]) if len(outcome) else None
    for t_us, span_us, _ in kills.to_numpy().tolist():
        recent = usage[usage.t_us.between(t_us - span_us - _DYING_US, t_us + _DYING_US)]
        sizes = recent.groupby("process").rss_bytes.max()
        ended = ended_us.index[ended_us.between(t_us - span_us, t_us + _DYING_US)]
        if (suspects := sizes[sizes.index.isin(ended)]).empty:
            continue
        victim = int(str(suspects.idxmax()))
        ended_well = exit_code == 0 and ended_us[victim] >= recording.end_us - _DYING_US
        ended_otherwise = victim == 0 and exit_code not in (None, _SIGKILL)
        if suspects.max() >= _VICTIM_PART * sizes.max() and not (ended_well or ended_otherwise):
            return Kill(
                float(clock.seconds(min(t_us, ended_us[victim]))), int(described.pid[victim])
            )
    for t_us, exit_code, count in recording["aftermath"].to_numpy().tolist():
        if exit_code and count > kills["count"].sum():
            known = exit_code == _SIGKILL and len(described)
            return Kill(float(clock.seconds(t_us)), int(described.pid.iloc[0]) if known else None)
    return None

"""Each node's memory against its limit: the peak, whether it keeps growing, and who made it so."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from mlprobe.analyzers.grid import Grid, Series
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.reduce.memory import Memory
from mlprobe.analyzers.reduce.model import Process, ProcessLifetime
from mlprobe.analyzers.summary import MemoryUse, NodeMemory, OomKill

# Training is cut into this many parts, and each stands by its median, which a sawtooth or a spike
# does not move. Growth is the rise over the later half of them, so a warm-up is left out.
_PARTS = 6
# Allocators and the interpreter take less than this as they settle.
_LEAST_RISE_BYTES = 32e6
# A rise matters once it is this much of the job's size, or of the room that is left.
_PART_OF_SIZE, _PART_OF_ROOM = 0.05, 0.01
# A cache fills ever more slowly. A leak keeps this much of its usual pace, even if it slows the
# steps down, and in no late part falls below the second figure.
_KEPT_PACE, _LEAST_PACE = 0.6, 0.2
# Each reading catches some of a step's buffers. Growth must stand this far clear of that.
_SURE_ERRORS = 3
# The end of training is looked at in finer parts, for growth that has only just stopped.
_FINE_PARTS = 24
# Where the job's end is not known, growth is trusted to go on for this many times as long as it was
# watched. A minute then speaks for twenty minutes, and eight hours for a week.
_TRUSTED_SPANS = 20


class Trend(NamedTuple):
    bytes_per_s: float
    first_bytes: float
    last_bytes: float
    lasting: bool  # whether it rose to the end, without levelling off


@dataclass(frozen=True)
class Host:
    """A node's memory. Agents that share the node are one."""

    name: str
    memory: Memory[ProcessLifetime]
    trend: Trend | None
    trends: dict[ProcessLifetime, Trend]  # of the processes that lived through most of training
    room_bytes: float
    horizon_s: float  # for how long the job is taken to go on after the recording

    @property
    def leaks(self) -> bool:
        """Whether memory went on growing after the warm-up, to the end of training."""
        return self.growth is not None and self.growth.lasting

    @property
    def runs_out(self) -> bool:
        """Whether the job ran out of memory, or its leak would make it before it ends."""
        if self.memory.kill or self.memory.agent_killed_s is not None:
            return True
        full_in_s = self.full_in_s(self.growth)
        return full_in_s is not None and full_in_s < self.horizon_s

    @property
    def growers(self) -> list[ProcessLifetime]:
        """The processes that keep growing, the fastest first."""
        lasting = (life for life, trend in self.trends.items() if trend.lasting)
        return sorted(lasting, key=lambda life: -self.trends[life].bytes_per_s)

    @property
    def growth(self) -> Trend | None:
        """The node's trend, or a process's where the coming and going of others hides that."""
        hidden = self.growers and not (self.trend and self.trend.lasting)
        return self.trends[self.growers[0]] if hidden else self.trend

    def full_in_s(self, trend: Trend | None) -> float | None:
        """From the end of training."""
        return round(self.room_bytes / trend.bytes_per_s, 1) if trend and trend.lasting else None

    def use(self, life: ProcessLifetime) -> MemoryUse | None:
        if life not in self.memory.peaks:
            return None
        trend = self.trends.get(life)
        growth = round(trend.bytes_per_s) if trend else None
        return MemoryUse(
            self.memory.peaks[life], self.memory.limit_bytes, growth, self.full_in_s(trend)
        )


def assess(run: Run) -> dict[str, Host]:
    agents: dict[str, list[Memory[ProcessLifetime]]] = {}
    for node in run.nodes:
        if memory := node.memory:
            kept = set(node.lives)  # another agent may have the better record of a process
            by_process = {life: s for life, s in memory.by_process.items() if life in kept}
            peaks = {life: memory.peaks[life] for life in by_process}
            agents.setdefault(node.name, []).append(
                replace(memory, by_process=by_process, peaks=peaks)
            )
    return {name: _host(name, _combined(memories), run) for name, memories in agents.items()}


def _combined(memories: list[Memory[ProcessLifetime]]) -> Memory[ProcessLifetime]:
    fullest = max(memories, key=lambda m: (bool(m.kill), m.peak_used_bytes / max(m.limit_bytes, 1)))
    if len(memories) == 1:
        return fullest
    jobs = np.array([memory.job for memory in memories])
    job = np.where(np.isnan(jobs).all(axis=0), np.nan, np.nansum(jobs, axis=0))
    every = replace(
        fullest,
        by_process={life: s for memory in memories for life, s in memory.by_process.items()},
        peaks={life: peak for memory in memories for life, peak in memory.peaks.items()},
    )
    # More than is under the limit means that each agent's job has a cgroup of its own.
    if (peak_bytes := int(np.nanmax(job))) > fullest.peak_used_bytes and fullest.of_cgroup:
        return every
    return replace(every, job=job, peak_bytes=max(peak_bytes, fullest.peak_bytes))


def _host(name: str, memory: Memory[ProcessLifetime], run: Run) -> Host:
    bins = run.window.bins
    used = _read(memory.used[bins])
    last_bytes = float(np.median(used[-max(len(used) // _PARTS**2, 1) :])) if len(used) else 0
    room_bytes = max(memory.limit_bytes - last_bytes, 0)

    def trend(series: Series) -> Trend | None:
        values = _before_release(_read(series[bins]))
        seen_s = len(values) * run.grid.step_s
        if len(values) < max(len(used) / 2, _PARTS) or seen_s < _PARTS * memory.pause_s:
            return None
        return trend_of(values, run.grid.step_s, memory.pause_s, room_bytes)

    trends = {life: found for life, s in memory.by_process.items() if (found := trend(s))}
    # A JVM spreads through the heap that it was given, however little it keeps, and stops there.
    jvms = [life for life in trends if isinstance(life, Process) and life.jvm]
    trends |= {life: trends[life]._replace(lasting=False) for life in jvms}
    whole = trend(memory.job)
    if whole and sum(trends[life].bytes_per_s for life in jvms) > whole.bytes_per_s / 2:
        whole = whole._replace(lasting=False)
    return Host(name, memory, whole, trends, room_bytes, horizon_s(run))


def horizon_s(run: Run) -> float:
    """A job that failed or was stopped would have gone on, as one that still runs will."""
    if run.exit_code == 0:
        return 0
    remaining_s = [
        (series.total - series.done) / series.per_s
        for series in (run.steps.series.values() if run.steps else ())
        if series.total and series.done is not None and series.count
    ]
    return max(remaining_s, default=_TRUSTED_SPANS * run.window.length_s)


def _read(series: Series) -> Series:
    return series[~np.isnan(series)].astype(float)


def _before_release(values: Series) -> Series:
    """Without the fall at the very end, as processes free what they held and exit."""
    last = values[-1 - len(values) // _PARTS :]
    falling = np.logical_and.accumulate(np.diff(last)[::-1] < 0)
    return values[: len(values) - int(falling.sum())]


def trend_of(values: Series, step_s: float, pause_s: float, room_bytes: float) -> Trend:
    """`values` lie `step_s` apart, and were read every `pause_s`."""
    levels = np.array([np.median(part) for part in np.array_split(values, _PARTS)])
    middles_s = [part.mean() * step_s for part in np.array_split(np.arange(len(values)), _PARTS)]
    rises, half = np.diff(levels), _PARTS // 2
    rise, usual = rises[-half:].sum(), np.median(rises)
    error = _error_of_a_rise(values[:: max(round(pause_s / step_s), 1)])
    matters = max(_LEAST_RISE_BYTES, min(_PART_OF_SIZE * levels[-1], _PART_OF_ROOM * room_bytes))
    lasting = (
        # Memory that only comes back to where it has been is not growing.
        levels[-1] - levels[:half].max() >= matters
        and levels[-2:].mean() - levels[1:3].mean() > _SURE_ERRORS * error / np.sqrt(2)
        and rises[-2:].mean() + error >= _KEPT_PACE * usual
        and rises[-half:].min() + 2 * error > _LEAST_PACE * rise / half
        and not _has_just_stopped(values, error)
    )
    bytes_per_s = float(rise / (middles_s[-1] - middles_s[-1 - half]))
    end = max(len(values) // _PARTS**2, 1)
    first_bytes, last_bytes = np.median(values[:end]), np.median(values[-end:])
    return Trend(bytes_per_s, float(first_bytes), float(last_bytes), bool(lasting))


def _has_just_stopped(values: Series, error: float) -> bool:
    """Whether some last stretch rose far less than every earlier one of its length did.

    A leak that comes in jumps has stood still before, so one more pause does not clear it.
    """
    parts = np.array_split(values, min(_FINE_PARTS, len(values)))
    levels = np.array([np.median(part) for part in parts[len(parts) // _PARTS :]])
    fine_error = error * np.sqrt(len(parts) / _PARTS)
    for length in range(2, len(levels) // 3 + 1):
        rises = levels[length:] - levels[:-length]
        if rises[-1] + fine_error < _LEAST_PACE * rises[:-length].min():
            return True
    return False


def _error_of_a_rise(readings: Series) -> float:
    """The standard error of the gap between two parts' medians, from the readings' scatter."""
    scatter = np.median(np.abs(np.diff(readings, 2))) / NormalDist().inv_cdf(0.75) / np.sqrt(6)
    return float(scatter * np.sqrt(np.pi * _PARTS / len(readings)))


def node_row(host: Host, grid: Grid) -> NodeMemory:
    memory, trend = host.memory, host.growth
    return NodeMemory(
        node=host.name,
        peak_bytes=memory.peak_bytes,
        limit_bytes=memory.limit_bytes,
        growth_bytes_per_s=round(trend.bytes_per_s) if trend else None,
        full_in_s=host.full_in_s(trend),
        limit_of="cgroup" if memory.of_cgroup else "machine",
        peak_used_bytes=memory.peak_used_bytes,
        shared_once=memory.shared_once,
        oom_kill=oom_kill(memory, grid),
    )


def oom_kill(memory: Memory[ProcessLifetime], grid: Grid) -> OomKill | None:
    """With the process that grew most in the later half of the time before it."""
    if not (kill := memory.kill):
        return None
    last = int(grid.bin_of(kill.at_s))
    spans = {
        life: (values[0], values.max())
        for life, series in memory.by_process.items()
        if life.end_s >= grid.time_s(last) - memory.pause_s - grid.step_s
        and len(values := _read(series[last // 2 : last + 1]))
    }
    grower = max(spans, key=lambda life: spans[life][1] - spans[life][0], default=None)
    at_s = round(kill.at_s, 3)
    if not grower or spans[grower][1] - spans[grower][0] < _LEAST_RISE_BYTES:
        return OomKill(at_s, kill.pid)
    return OomKill(at_s, kill.pid, grower.pid, *map(int, spans[grower]))

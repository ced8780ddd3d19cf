"""Wording on profiler traces that the terminal and the report share."""

import re

from mlprobe.analyzers.summary import GpuTime, Traced, TracedRank
from mlprobe.units import brief, plural

_NOISE = re.compile(r"^void |at::native::|\(anonymous namespace\)::|autograd::engine::\w+: ")


def extent(trace: Traced) -> list[str]:
    ranks = len({row.rank for row in trace.ranks})
    who = f"{ranks:,} of " * (ranks < (trace.world_size or 0)) + plural(
        trace.world_size or 0, "rank"
    )
    traced = f"traced {brief(trace.ranks[0].traced_s)}"
    return [who, traced] if trace.world_size else [traced]


def gpu_name(row: GpuTime | TracedRank, among: list[GpuTime] | list[TracedRank]) -> str:
    rank, gpu = f"rank {row.rank}", f"GPU {row.device}"
    if row.rank is None:
        return "the process" if row.device is None else gpu
    return f"{rank}, {gpu}" if sum(other.rank == row.rank for other in among) > 1 else rank


def short_name(name: str) -> str:
    """A kernel's or operator's, without what most of them have in common."""
    return _NOISE.sub("", name)

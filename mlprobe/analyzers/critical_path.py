"""What a stretch of training was made of, in the parts that a change could shorten."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlprobe.analyzers import gpus
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.ledger import GPU_FULL
from mlprobe.analyzers.run import Run
from mlprobe.analyzers.waits import Cause

_ON_CPU = ("cpu", "cpu_queue")


@dataclass(frozen=True)
class Path:
    """Shares of the stretch. Waits on peers are already followed to what the peers did."""

    cpu: float
    serialization: float  # a part of `cpu`
    input: float
    input_cpu: float  # a part of both `cpu` and `input`
    transfer: float  # blocked on the network, for bytes
    latency: float  # blocked on the network, for round trips
    unknown: float
    # What ran beside the path, and will take over once the path is shorter than it.
    wire: float  # bytes were on the way, whether or not anybody waited
    provider: float  # the busiest server's or set of loaders' own time
    cores: float  # the fullest machine's or quota's use
    ticks: float
    gpu_spare: bool = False


def path_of(run: Run, bins: slice) -> Path:
    total = sum(series[bins].sum() for series in run.causes.series.values())

    def share(wanted: Callable[[Cause], bool]) -> float:
        chosen = (
            series[bins].sum() for cause, series in run.causes.series.items() if wanted(cause)
        )
        return float(ratio(sum(chosen), total))

    def mean(name: str) -> float:
        return run.mean({process: process.series[name] for process in run.counted}, bins)

    on_wire = share(lambda c: c.resource == "network" and c.via != "round_trips")
    in_flight, propagating = (
        sum(p.series[name][bins].sum() for p in run.processes)
        for name in ("sending", "propagating")
    )
    latency = on_wire * min(float(ratio(propagating, in_flight)), 1)
    return Path(
        cpu=share(lambda cause: cause.resource in _ON_CPU),
        serialization=share(lambda cause: cause.activity == "serialization"),
        input=share(lambda cause: cause.bottleneck == "input"),
        input_cpu=share(lambda cause: cause.bottleneck == "input" and cause.resource in _ON_CPU),
        transfer=on_wire - latency,
        latency=latency + share(lambda cause: cause.via == "round_trips"),
        unknown=share(lambda cause: cause.bottleneck == "unknown"),
        wire=max(mean("wire"), on_wire),
        provider=_busiest_provider(run, bins),
        cores=_fullest_machine(run, bins),
        ticks=max((node.series["ticks"][bins].sum() for node in run.nodes), default=0),
        gpu_spare=(gpus.busy(run, bins) or 1) < GPU_FULL,
    )


def _length_s(run: Run, bins: slice) -> float:
    return run.grid.time_s(bins.stop) - run.grid.time_s(bins.start)


def _busiest_provider(run: Run, bins: slice) -> float:
    teams = [[p] for p in run.processes if p.role == "server"]
    teams += [
        [p for p in worker.children if p.role == "loader" and not p.brief] for worker in run.counted
    ]
    return max(
        (
            float(
                ratio(
                    sum(
                        p.time(lambda cell: cell.resource in ("cpu", "disk"))[bins].sum()
                        for p in team
                    ),
                    sum(p.alive[bins].sum() for p in team),
                )
            )
            for team in teams
        ),
        default=0.0,
    )


def _fullest_machine(run: Run, bins: slice) -> float:
    used: dict[str, float] = {}
    uses = [0.0]
    for node in run.nodes:
        # Spinning fills cores, but shrinks with the wait that it stands for.
        working = (p.series["cpu"] - p.series.get("spun", 0) for p in node.processes if not p.brief)
        cpu_s = sum(seconds[bins].sum() for seconds in working)
        machine = node.header.machine or node.header.node
        used[machine] = used.get(machine, 0) + cpu_s
        uses += ratio([cpu_s, used[machine]], [node.quota_cores or 0, node.header.cores]).tolist()
    return float(np.clip(ratio(max(uses), _length_s(run, bins)), 0, 1))

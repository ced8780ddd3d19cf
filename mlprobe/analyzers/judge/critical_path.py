"""What a stretch of training was made of, in the parts that a change could shorten."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.stragglers import NOISE
from mlprobe.analyzers.grid import FULL, ratio
from mlprobe.analyzers.judge import gpus
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.vocabulary import ON_CPU, Activity, Bottleneck, Resource, Role

# However exact the counters are, a short run is worth no more than its ticks at this rate.
_FULL_RATE_HZ = 50
_BLOCKED = (Resource.IDLE, Resource.DISK, Resource.NETWORK)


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
    ticks: float  # how many samples its shares are as good as
    input_network: float = 0.0  # a part of `input`, and of `transfer` and `latency`
    lossy: float = 0.0  # the part of `transfer` and `latency` that lost packets hold up
    gpu_spare: bool = False
    # Of the slowest set of loaders that is waited for: its time on a CPU, and its other own time.
    supplier_cpu: float = 0.0
    supplier_blocked: float = 0.0


def path_of(attribution: Attribution, bins: slice) -> Path:
    run, share = attribution.run, attribution.causes.during(bins).share
    round_trips = share(via=Via.ROUND_TRIPS)
    on_wire = share(resource=Resource.NETWORK) - round_trips
    in_flight = sum(traffic.in_flight[bins].sum() for traffic in run.traffic.values())
    propagating = sum(traffic.propagating[bins].sum() for traffic in run.traffic.values())
    latency = on_wire * min(float(ratio(propagating, in_flight)), 1)
    # The kernel's counters are exact, and ticks only say what the rest of the time was for.
    cpu = share(lambda cause: cause.resource in ON_CPU)
    ticks = max(node.machine.ticks[bins].sum() for node in run.nodes)
    rate = float(ratio(ticks, _length_s(run, bins)))
    # Spark times each task itself, however seldom the agent could afford to look.
    ticks = max(ticks, run.grid.count(run.tasks.end_s, np.ones(len(run.tasks)))[bins].sum())
    supplier_cpu, supplier_blocked = _slowest_supplier(attribution, bins)
    return Path(
        cpu=cpu,
        serialization=share(activity=Activity.SERIALIZATION),
        input=share(bottleneck=Bottleneck.INPUT),
        input_cpu=share(lambda cause: cause.resource in ON_CPU, bottleneck=Bottleneck.INPUT),
        input_network=share(resource=Resource.NETWORK, bottleneck=Bottleneck.INPUT),
        transfer=on_wire - latency,
        latency=latency + round_trips,
        unknown=share(bottleneck=Bottleneck.UNKNOWN),
        wire=max(run.mean(lambda process: run.traffic[process].wire, bins), on_wire),
        provider=_busiest_provider(attribution, bins),
        cores=_fullest_machine(attribution, bins),
        ticks=min(ticks / max(1 - cpu, 0.5) ** 2, _length_s(run, bins) * max(rate, _FULL_RATE_HZ)),
        lossy=on_wire * run.lossy_flows.part.sum(),
        # A trace counts only the host's time that the GPU waits for, so the two never overlap.
        gpu_spare=not run.trace and (gpus.busy(run, bins) or 1) < FULL,
        supplier_cpu=supplier_cpu,
        supplier_blocked=supplier_blocked,
    )


def _length_s(run: Run, bins: slice) -> float:
    return run.grid.time_s(bins.stop) - run.grid.time_s(bins.start)


def _busiest_provider(attribution: Attribution, bins: slice) -> float:
    run, loads = attribution.run, [0.0]
    loaders = (
        [p for p in run.family.children(w) if run.role(p) is Role.LOADER] for w in run.counted
    )
    for team in (*([server] for server in run.having(Role.SERVER)), *loaders):
        busy = (attribution.ledgers[p].cells.on(Resource.CPU, Resource.DISK) for p in team)
        busy_s = sum(seconds[bins].sum() for seconds in busy)
        loads.append(float(ratio(busy_s, sum(process.alive[bins].sum() for process in team))))
    return max(loads)


def _slowest_supplier(attribution: Attribution, bins: slice) -> tuple[float, float]:
    """Loaders that keep ahead may sleep for want of work, so they must be waited for."""
    run = attribution.run
    loads = [(0.0, 0.0)]
    if attribution.causes.during(bins).share(via=Via.SUPPLIER) < NOISE:
        return loads[0]
    for worker in run.counted:
        team = [p for p in run.family.children(worker) if run.role(p) is Role.LOADER]
        alive_s = sum(loader.alive[bins].sum() for loader in team)
        cells = [attribution.ledgers[loader].cells for loader in team]
        cpu_s = sum(its.on(*ON_CPU)[bins].sum() for its in cells)
        blocked_s = sum(its.on(*_BLOCKED)[bins].sum() for its in cells)
        loads.append((float(ratio(cpu_s, alive_s)), float(ratio(blocked_s, alive_s))))
    return max(loads, key=sum)


def _fullest_machine(attribution: Attribution, bins: slice) -> float:
    run, uses = attribution.run, [0.0]
    used_s: Counter[tuple[str, frozenset[int]]] = Counter()
    for node in run.nodes:
        # Spinning fills cores, but shrinks with the wait that it stands for.
        cpu_s = sum(
            (p.kernel.cpu - attribution.ledgers[p].spun)[bins].sum() for p in node.processes
        )
        used_s[node.core_set] += cpu_s
        limits = [node.machine.quota_cores or 0, node.cores]
        uses += ratio([cpu_s, used_s[node.core_set]], limits).tolist()
    return float(np.clip(ratio(max(uses), _length_s(run, bins)), 0, 1))

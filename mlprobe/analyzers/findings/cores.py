"""Why the job waits for a core. The first test that holds claims the whole wait."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import LARGE, NOTICEABLE, Finding
from mlprobe.analyzers.grid import FULL
from mlprobe.analyzers.reduce.model import Node, Process
from mlprobe.analyzers.vocabulary import Resource
from mlprobe.units import percent, plural

# Two runnable threads for each core keep a machine fed. Far more only get in each other's way.
_RUNNABLE_PER_CORE = 2.5
# Threads that meet at barriers hold one another up as soon as they outnumber the cores.
_RUNNABLE_IN_POOLS = 1.5


class _Queue(NamedTuple):
    costs: Costs
    process: Process  # the one that waits most
    node: Node


def _is_queued(cost: Cost) -> bool:
    return cost.end.resource is Resource.CPU_QUEUE


def _queue(unclaimed: Costs, evidence: Evidence) -> _Queue | None:
    queued = unclaimed.where(_is_queued)
    process = queued.process
    if not isinstance(process, Process) or evidence.costs.where(_is_queued).share < LARGE:
        return None
    return _Queue(queued, process, next(n for n in evidence.run.nodes if process in n.lives))


def _runnable(processes: list[Process], evidence: Evidence) -> list[float]:
    """For each, the mean number of its threads that ran or waited for a core."""
    return [evidence.run.rate(one.kernel.cpu + one.kernel.queue) for one in processes]


def _cores_wanted(node: Node, had: float, evidence: Evidence) -> int:
    """One for each thread that wants to run, and always more than it had."""
    return max(round(sum(_runnable(node.processes, evidence))), math.floor(had) + 1)


def cpu_throttled(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if not (queue := _queue(unclaimed, evidence)):
        return
    run, node, share = evidence.run, queue.node, queue.costs.share
    if not node.machine.quota_cores or run.rate(node.machine.throttled) < NOTICEABLE:
        return
    wanted = _cores_wanted(node, node.machine.quota_cores, evidence)
    options = [evidence.advise("raise_cpu_limit", share, count=wanted)]
    allowed = max(int(node.machine.quota_cores), 1)
    if sum(run.rate(process.kernel.pool_cpu) for process in node.processes) > LARGE * allowed:
        options.append(evidence.advise("set_threads", share, count=allowed))
    message = (
        f"A CPU limit holds {node.name} to {node.machine.quota_cores:g} of its"
        f" {node.header.cores} cores."
    )
    yield Finding(queue.costs, message, options, node.name)


def cpu_allotment(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """The machine's other cores are not the job's, whether or not they are idle."""
    if not (queue := _queue(unclaimed, evidence)):
        return
    run, node = evidence.run, queue.node
    if not node.header.scheduler or not node.machine.allotted:
        return
    processes = [process for other in run.sharing_cores(node) for process in other.processes]
    if sum(run.rate(process.cpu) for process in processes) < FULL * node.cores:
        return
    demands = _runnable(processes, evidence)
    busy = max(sum(demand > 0.5 for demand in demands), 1)
    wanted = _cores_wanted(node, node.cores / len(run.sharing_cores(node)), evidence)
    options = [evidence.advise("more_cores", queue.costs.share, count=wanted)]
    if sum(demands) > _RUNNABLE_IN_POOLS * busy:
        options.append(evidence.advise("set_threads", count=max(node.cores // busy, 1)))
    message = (
        f"{node.header.scheduler.title()} gave the job {node.cores} of the {node.header.cores}"
        f" cores of {node.name}, and {sum(demands):.1f} threads want to run there."
    )
    yield Finding(queue.costs, message, options, node.name)


def cpu_affinity(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if not (queue := _queue(unclaimed, evidence)):
        return
    queued, process, node = queue
    # Without a scheduler, whoever started the job on a few cores can give it the rest.
    cores, busy = node.header.cores, node.machine.cpu
    if node.header.scheduler:
        cores, busy = node.cores, node.busy
    spare = cores - evidence.run.rate(busy)
    if 0 < process.holdings.cores < cores and spare >= 0.5:
        message = (
            f"{process.name} is pinned to {plural(process.holdings.cores, 'core')} and queues"
            f" there, while {spare:.1f} of {cores} cores are idle."
        )
        yield Finding(queued, message, [evidence.advise("own_cores", queued.share)], node.name)


def noisy_neighbour(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if not (queue := _queue(unclaimed, evidence)):
        return
    queued, _, node = queue
    others, cores = evidence.run.foreign_cores(node), node.cores
    if others >= LARGE * cores:
        own = plural(cores, "core")
        message = f"Other programs use {others:.1f} of the job's {own} on {node.name}."
        saved = min(queued.share, others / cores)
        advice = evidence.advise("move_neighbours", saved, node=node.name)
        yield Finding(queued, message, [advice], node.name)


def oversubscription(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if not (queue := _queue(unclaimed, evidence)):
        return
    run, node, cores = evidence.run, queue.node, queue.node.cores
    beside = (other for other in run.sharing_cores(node) if other.name == node.name)
    processes = [process for other in beside for process in other.processes]
    demands = _runnable(processes, evidence)
    in_pools = sum(run.rate(process.kernel.pool_cpu) for process in processes if not process.jvm)
    most = _RUNNABLE_IN_POOLS if in_pools > LARGE * cores else _RUNNABLE_PER_CORE
    if (runnable := sum(demands)) < most * cores:
        return
    busy = max(sum(demand > 0.5 for demand in demands), 1)
    if runnable > _RUNNABLE_IN_POOLS * busy:
        advice = evidence.advise("set_threads", count=max(cores // busy, 1))
    else:
        advice = evidence.advise("more_cores", count=busy)
    message = (
        f"{runnable:.0f} threads compete for {plural(cores, 'core')} on {node.name}, which costs"
        f" {percent(queue.costs.share)} of training."
    )
    yield Finding(queue.costs, message, [advice], node.name)


TESTS = (cpu_throttled, cpu_allotment, cpu_affinity, noisy_neighbour, oversubscription)

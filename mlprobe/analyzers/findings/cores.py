"""Findings about waiting for a core. Each names a different reason, so at most one applies."""

from mlprobe.analyzers.findings.finding import NOTICEABLE, PLAIN, Evidence, Finding
from mlprobe.analyzers.reduce.model import Node, Process
from mlprobe.analyzers.vocabulary import Resource
from mlprobe.units import percent, plural

# Two runnable threads for each core keep a machine fed. Far more only get in each other's way.
_RUNNABLE_PER_CORE = 2.5


def _queued(evidence: Evidence) -> tuple[float, Process, Node] | None:
    share = evidence.causes.share(resource=Resource.CPU_QUEUE)
    process = evidence.heaviest(resource=Resource.CPU_QUEUE)
    if share < PLAIN or not process:
        return None
    return share, process, next(node for node in evidence.run.nodes if process in node.lives)


def cpu_throttled(evidence: Evidence) -> Finding | None:
    if not (queued := _queued(evidence)):
        return None
    share, _, node = queued
    if not node.machine.quota_cores or evidence.run.rate(node.machine.throttled) < NOTICEABLE:
        return None
    return Finding(
        share,
        f"A cgroup quota holds {node.name} to {node.machine.quota_cores:g} of its"
        f" {node.header.cores} cores.",
        "Raise the container's CPU limit, or run no more threads than it allows (OMP_NUM_THREADS).",
        node.name,
    )


def cpu_affinity(evidence: Evidence) -> Finding | None:
    if not (queued := _queued(evidence)) or cpu_throttled(evidence):
        return None
    share, process, node = queued
    spare = node.header.cores - evidence.run.rate(node.machine.cpu)
    if not 0 < process.holdings.cores < node.header.cores or spare < 0.5:
        return None
    return Finding(
        share,
        f"{process.name} is pinned to {plural(process.holdings.cores, 'core')} and queues there,"
        f" while {spare:.1f} of {node.header.cores} cores are idle.",
        "Give each worker cores of its own, or remove the pinning (taskset, --cpu-bind,"
        " KMP_AFFINITY, OMP_PROC_BIND).",
        process.node,
    )


def oversubscription(evidence: Evidence) -> Finding | None:
    if not (queued := _queued(evidence)) or cpu_throttled(evidence) or cpu_affinity(evidence):
        return None
    share, process, node = queued
    neighbours = [other for other in evidence.run.processes if other.node == process.node]
    runnable = sum(evidence.run.rate(p.kernel.cpu + p.kernel.queue) for p in neighbours)
    if runnable < _RUNNABLE_PER_CORE * node.header.cores:
        return None
    return Finding(
        share,
        f"{runnable:.0f} threads compete for {plural(node.header.cores, 'core')} on {process.node},"
        f" so work waits in the queue {percent(share)} of the time.",
        "Lower the number of workers or OMP_NUM_THREADS until their product is the number of"
        " cores, or add cores.",
        process.node,
    )

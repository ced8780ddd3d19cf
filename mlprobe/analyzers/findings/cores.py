"""Findings about waiting for a core. Each names a different reason, so at most one applies."""

from mlprobe.analyzers.findings.finding import Evidence, Finding
from mlprobe.analyzers.model import Node, Process
from mlprobe.units import percent, plural

# A job that fills its machine waits for a core about a tenth of the time, partly behind us.
_QUEUED = 0.2
# Two runnable threads for each core keep a machine fed. Far more only get in each other's way.
_RUNNABLE_PER_CORE = 2.5
_THROTTLED = 0.1


def _queued(evidence: Evidence) -> tuple[float, Process, Node] | None:
    share = evidence.run.causes.share(resource="cpu_queue")
    process = evidence.heaviest(resource="cpu_queue")
    if share < _QUEUED or not process:
        return None
    return share, process, next(node for node in evidence.run.nodes if process in node.processes)


def _mean(evidence: Evidence, node: Node, series: str) -> float:
    return float(node.series[series][evidence.run.window.bins].sum() / evidence.run.training_s)


def cpu_throttled(evidence: Evidence) -> Finding | None:
    if not (queued := _queued(evidence)):
        return None
    share, _, node = queued
    if not node.quota_cores or _mean(evidence, node, "throttled") < _THROTTLED:
        return None
    return Finding(
        share,
        f"A cgroup quota holds {node.header.node} to {node.quota_cores:g} of its"
        f" {node.header.cores} cores.",
        "Raise the container's CPU limit, or run no more threads than it allows (OMP_NUM_THREADS).",
        node.header.node,
    )


def cpu_affinity(evidence: Evidence) -> Finding | None:
    if not (queued := _queued(evidence)) or cpu_throttled(evidence):
        return None
    share, process, node = queued
    spare = node.header.cores - _mean(evidence, node, "cpu")
    if not 0 < process.allowed_cores < node.header.cores or spare < 0.5:
        return None
    return Finding(
        share,
        f"{process.name} is pinned to {plural(process.allowed_cores, 'core')} and queues there,"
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
    runnable = sum(evidence.rate(other, name) for other in neighbours for name in ("cpu", "queue"))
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

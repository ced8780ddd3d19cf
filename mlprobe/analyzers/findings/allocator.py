"""Time in the kernel, which maps and clears memory that the allocator has just given back."""

from statistics import mean

from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.operators import inside, is_in_model
from mlprobe.analyzers.reduce.model import Process

# Mapping, clearing and unmapping a page takes up to this long in a virtual machine. Any more time
# in the kernel is for something else, such as the network.
_LONGEST_FAULT_S = 4e-6


def _rate(process: Process, name: str) -> float:
    values = (s.value for s in process.settings if (s.owner, s.name) == ("process", name))
    return next((float(value) for value in values if isinstance(value, int | float)), 0)


def _faulting_part(process: Process, evidence: Evidence) -> float:
    """Of the process's time on its cores."""
    cores = evidence.run.rate(process.kernel.cpu)
    explained = _rate(process, "minor_faults_per_s") * _LONGEST_FAULT_S / cores if cores else 0
    return min(_rate(process, "system_cpu_share"), explained)


def computes_on_arrays(cost: Cost) -> bool:
    return is_in_model(cost) or inside(cost).operator is not None


def faulting_share(found: Costs, evidence: Evidence) -> float:
    return found.share * mean(_faulting_part(process, evidence) for process in evidence.run.counted)


def unclaimed_faulting_share(found: Costs, evidence: Evidence) -> float:
    """No sample says where a fault was. So an operator that another finding has claimed whole is
    taken to have had as many as it could."""
    left = set(found.by(lambda cost: cost))
    computing = evidence.costs.where(computes_on_arrays)
    claimed = computing.where(lambda cost: cost not in left)
    faulting = faulting_share(computing, evidence) - claimed.share
    return max(faulting, 0) * found.share / (computing - claimed).share


def reuses_memory(_: Costs, evidence: Evidence) -> bool:
    """A job that grows faults on new pages, and one that is short of memory must give it back."""
    if any("MALLOC_MMAP_MAX_" in process.variables for process in evidence.run.counted):
        return False
    hosts = evidence.memory.values()
    return not evidence.job.on_gpu and not any(host.leaks or host.runs_out for host in hosts)


def fault_rate(_: Costs, evidence: Evidence) -> dict[str, object]:
    per_s = mean(_rate(process, "minor_faults_per_s") for process in evidence.run.counted)
    return {"faults": f"{round(per_s, -3):,.0f}"}

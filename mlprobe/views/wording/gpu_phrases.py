"""The job's GPUs in a line."""

from mlprobe.analyzers.summary import Summary
from mlprobe.units import percent, size


def gpu_facts(summary: Summary) -> list[str]:
    """Of the least busy one, which is the likeliest to be starved. The most telling come first."""
    if not summary.gpus:
        return []
    gpu = min(summary.gpus, key=lambda gpu: 1 if gpu.busy is None else gpu.busy)
    name = gpu.name if len(summary.gpus) == 1 else f"the least busy of {len(summary.gpus)} is"
    total = f" of {size(gpu.total_bytes)}" if gpu.total_bytes else ""
    facts = [
        gpu.name if gpu.busy is None else f"{name} {percent(gpu.busy)} busy",
        gpu.other_pids and "shared with another program",
        gpu.throttled and f"throttled {percent(gpu.throttled)}",
        gpu.sm_active is not None and f"SMs {percent(gpu.sm_active)}",
        gpu.tensor_active is not None and f"tensor cores {percent(gpu.tensor_active)}",
        gpu.peak_bytes and f"{size(gpu.peak_bytes)}{total}",
        gpu.power_w and f"{gpu.power_w:.0f} W",
    ]
    return [fact for fact in facts if isinstance(fact, str)]

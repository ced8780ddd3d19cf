"""What a verdict on a job with GPUs or RDMA can and cannot rest on."""

from collections import Counter
from collections.abc import Iterator

from mlprobe.analyzers.ledger import GPU_FULL
from mlprobe.analyzers.run import Run

# Below this, a GPU is plainly not the limit.
_GPU_SPARE = 0.35
# NCCL cannot have waited long for a wire that was busy for less of the time than this.
_QUIET_WIRE = 0.15


def busy(run: Run, bins: slice | None = None) -> float | None:
    """The workers' GPUs' mean utilisation, by default during training."""
    seen = [
        p.series["gpu_busy"][bins or run.window.bins] for p in run.counted if "gpu_busy" in p.series
    ]
    count = sum(map(len, seen))
    return sum(float(series.sum()) for series in seen) / count if count else None


def uses_nccl(run: Run) -> bool:
    """PyTorch loads the library for any job on a GPU, so there must also be other ranks."""
    loaded = any(process.holds_gpu and "nccl" in process.libraries for process in run.counted)
    return loaded and max(len(run.counted), run.ranks) > 1


def _wire(run: Run) -> float:
    return run.mean({process: process.series["wire"] for process in run.counted})


def rdma_is_unseen(run: Run) -> bool:
    blind = [process for process in run.counted if "rdma" not in process.series]
    if any("rdma" in process.libraries for process in blind):
        return True
    # Other fabrics have other device files. Their mark is nodes that seem to exchange nothing.
    able = any(process.libraries & {"nccl", "ibverbs"} for process in blind)
    return able and len({process.node for process in run.counted}) > 1 and _wire(run) < 0.001


def doubts(run: Run, bottleneck: str) -> Iterator[tuple[str, str]]:
    """Each is the highest confidence that it leaves, and a sentence."""
    if bottleneck in ("gpu", "cpu") and _GPU_SPARE < (busy(run) or 0) < GPU_FULL:
        yield (
            "low",
            "The GPU is neither full nor idle, and how its work overlaps the CPU's is unseen.",
        )
    elif bottleneck == "cpu" and busy(run) is None and rdma_is_unseen(run):
        yield "medium", "RDMA traffic is not seen, and a process spins while it waits for it."
    if not uses_nccl(run):
        return
    if bottleneck == "network":
        yield (
            "medium",
            "NCCL keeps a GPU busy while it waits, so this rests on the full wire alone.",
        )
    elif bottleneck == "gpu":
        # Ranks on one node exchange over NVLink, PCIe or shared memory, none of which is seen.
        apart = max(Counter(p.node for p in run.counted).values()) == 1
        seen = apart and len(run.counted) > 1 and not rdma_is_unseen(run)
        if seen and _wire(run) < _QUIET_WIRE:
            yield "medium", "NCCL keeps a GPU busy while it waits, but the wire was mostly free."
        else:
            yield (
                "low",
                "NCCL keeps a GPU busy while it waits for other ranks, and that is not seen.",
            )

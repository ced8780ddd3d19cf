"""What can and cannot be seen of a job on GPUs or RDMA."""

import numpy as np

from mlprobe.analyzers.merge.run import Run


def busy(run: Run, bins: slice) -> float | None:
    """The workers' GPUs' mean utilisation."""
    seen = [p.holdings.gpu_busy[bins] for p in run.counted if p.holdings.gpu_busy is not None]
    return float(np.mean(seen)) if np.size(seen) else None


def uses_nccl(run: Run) -> bool:
    """PyTorch loads the library for any job on a GPU, so there must also be other ranks."""
    loaded = any(p.holdings.gpu and "nccl" in p.holdings.libraries for p in run.counted)
    return loaded and max(len(run.counted), run.world_size) > 1


def rdma_is_unseen(run: Run) -> bool:
    blind = {name for p in run.counted if p.holdings.rdma is None for name in p.holdings.libraries}
    # Other fabrics have other device files. Their mark is nodes that seem to exchange nothing.
    apart = len({process.node for process in run.counted}) > 1
    return "rdma" in blind or (apart and bool(blind & {"nccl", "ibverbs"}) and run.wire < 0.001)

"""What can and cannot be seen of a job on GPUs or RDMA."""

from collections.abc import Callable, Iterator

import numpy as np

from mlprobe.analyzers.grid import FULL, ratio
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.reduce.gpu_waits import transfer_in
from mlprobe.analyzers.reduce.gpus import Gpu, KnownBy
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.vocabulary import TEAM, Bottleneck, Confidence
from mlprobe.units import percent

# Below this, a GPU is plainly not the limit.
_SPARE = 0.35
# Another program that keeps a GPU busy for less than this is no rival.
RIVAL = 0.1
# With this much of the time in copies, what faster CPUs would buy is off by as much.
_COPYING = 0.1
# With less of the time in doubt, collectives are not why a verdict is missing.
_UNPROVEN = 0.1
UNTRIED = "The rules for GPUs have not met real hardware yet."
_OVERLAP_UNSEEN = "The GPU is neither full nor idle, and how its work overlaps the CPU's is unseen."


def busy(run: Run, bins: slice) -> float | None:
    """The mean utilisation of the workers' own GPUs."""
    seen = [p.holdings.gpu_busy[bins] for p in run.counted if p.holdings.gpu_busy is not None]
    return float(np.mean(seen)) if np.size(seen) else None


def _is_partly_busy(run: Run) -> bool:
    return _SPARE < (busy(run, run.window.bins) or 0) < FULL


def pacing(run: Run) -> list[Process]:
    """The workers that set the pace. Where the others wait says nothing of what holds them up."""
    return [process for process in run.counted if process not in run.gpu_waiting]


def share_in(run: Run, wanted: Callable[[Stack], object]) -> float:
    """Of the time of the workers that set the pace."""
    workers = pacing(run)
    seconds = sum(s for p in workers for stack, s in run.rough_stack_seconds(p) if wanted(stack))
    return float(ratio(seconds, sum(p.alive @ run.counted[p] for p in workers)))


def why_cpu_is_unpredictable(run: Run) -> str | None:
    if _is_partly_busy(run):
        return _OVERLAP_UNSEEN
    if (working := busy(run, run.window.bins)) is None:
        return None
    if share_in(run, transfer_in) - working >= _COPYING:
        return "A thread spins during copies to and from its GPU, which no CPU makes faster."
    return None


def own(run: Run) -> dict[Gpu, list[Process]]:
    """The GPUs that the job is known to work on, each with its processes."""
    found: dict[Gpu, list[Process]] = {}
    for process in run.having(*TEAM):
        if (use := process.holdings.gpu_use) and use.known_by:
            for gpu in use.gpus:
                found.setdefault(gpu, []).append(process)
    return found


def counter(run: Run, column: str) -> float | None:
    """A column of `gpu_counters`: its mean over the job's GPUs during training."""
    seen = [gpu.counters[column][run.window.bins] for gpu in own(run) if column in gpu.counters]
    return float(np.mean(seen)) if np.size(seen) else None


def strangers(run: Run, gpu: Gpu, node: str) -> dict[int, float | None]:
    """Other programs on it, with their utilisation. Another agent may have recorded the pid."""
    hosts = {one.host for one in run.nodes if one.name == node} if gpu.others else ()
    jobs = {life.pid for one in run.nodes if one.host in hosts for life in one.lives}
    return {
        pid: None if series is None else run.rate(series * run.grid.step_s)
        for pid, series in gpu.others.items()
        if pid not in jobs
    }


def exchanges_on_gpus(run: Run) -> bool:
    """Whether a GPU may be waiting inside a collective. NCCL is often linked statically."""
    uses = [p.holdings.gpu_use for p in run.counted if p.holdings.gpu_use]
    several = any(len(use.gpus) > 1 and use.known_by is not KnownBy.GUESS for use in uses)
    return bool(uses) and (run.has_gpu_ranks or several)


def rdma_is_unseen(run: Run) -> bool:
    blind = [p.holdings for p in run.counted if p.holdings.rdma is None]
    libraries = {name for holdings in blind for name in holdings.libraries}
    could = bool(libraries & {"nccl", "ibverbs"}) or any(holdings.gpu for holdings in blind)
    # Other fabrics have other device files. Their mark is nodes that seem to exchange nothing.
    apart = len({process.node for process in run.counted}) > 1
    return "rdma" in libraries or (apart and could and run.wire < 0.001)


def why_unseen(run: Run) -> str | None:
    """Why a worker's time on its GPU could not be told from its time on the CPU."""
    for process in run.counted:
        if (use := process.holdings.gpu_use) and process.holdings.gpu_busy is None:
            if any(gpu.busy is not None for gpu in use.gpus):
                return (
                    f"The job holds {len(use.gpus)} GPUs with different loads, and nothing shows"
                    " which are its own. Start it with CUDA_VISIBLE_DEVICES set to their UUIDs."
                )
            if any(gpu.mig_index is not None for gpu in use.gpus):
                return (
                    "The job is on a MIG instance, of which NVML gives no utilisation before"
                    " Hopper, so work cannot be told from waiting. Run it once on a whole GPU, or"
                    " give `mlprobe report` a PyTorch profiler trace."
                )
            return (
                "The job holds a GPU, and without NVML's utilisation its work cannot be told from"
                " waiting for it. Give `mlprobe report` a PyTorch profiler trace, which shows that."
                " If it needs no GPU, start it with CUDA_VISIBLE_DEVICES empty."
            )
    return _why_unproven(run) if run.has_gpu_ranks else None


def _why_unproven(run: Run) -> str | None:
    """Why the ranks' busy GPUs do not count as working."""
    trace = "Give `mlprobe report` a PyTorch profiler trace of each rank to tell them apart."
    sm_percent, working = counter(run, "sm_percent"), busy(run, run.window.bins) or 0
    if sm_percent is None and min(run.wire, working) > _UNPROVEN:
        return (
            f"The wire is busy {percent(run.wire)} of the time, and a collective keeps a GPU busy"
            f" while it waits. So that time may be work or waiting. {trace}"
        )
    if sm_percent is not None and working - sm_percent / 100 > _UNPROVEN:
        return (
            f"The GPUs are busy {percent(working)} of the time, and their SMs"
            f" {percent(sm_percent / 100)}. Either they wait in collectives, as for a rank that"
            " hangs or whose batch is late or long, or their kernels are too small to fill them."
            f" {trace}"
        )
    return None


def doubts(bottleneck: Bottleneck, run: Run) -> Iterator[tuple[Confidence, str]]:
    """Each with the confidence that it leaves."""
    unseen = rdma_is_unseen(run)
    uses = [p.holdings.gpu_use for p in run.having(*TEAM) if p.holdings.gpu_use]
    on_either = bottleneck in (Bottleneck.GPU, Bottleneck.CPU)
    if on_either and _is_partly_busy(run):
        yield Confidence.LOW, _OVERLAP_UNSEEN
    elif bottleneck is Bottleneck.CPU and not uses and unseen:
        yield (
            Confidence.MEDIUM,
            "RDMA traffic is not seen, and a process spins while it waits for it.",
        )
    if not uses:
        return
    if bottleneck is Bottleneck.GPU and any(use.known_by is KnownBy.GUESS for use in uses):
        yield Confidence.LOW, "Nothing shows that the work on these GPUs is the job's own."
    rivals = [b for gpu, on in own(run).items() for b in strangers(run, gpu, on[0].node).values()]
    if on_either and None in rivals:
        yield Confidence.LOW, "Another program is on the job's GPU, and its part there is unseen."
    elif on_either and (most := max(filter(None, rivals), default=0)) >= RIVAL:
        yield (
            Confidence.LOW,
            f"Another program keeps the job's GPU busy {percent(most)} of the time.",
        )
    if exchanges_on_gpus(run):
        yield from _of_collectives(bottleneck, run, unseen)
    yield Confidence.MEDIUM, UNTRIED


def _of_collectives(
    bottleneck: Bottleneck, run: Run, unseen: bool
) -> Iterator[tuple[Confidence, str]]:
    spins = "A collective keeps a GPU busy while it waits"
    if bottleneck is Bottleneck.NETWORK and run.wire < FULL and counter(run, "sm_percent"):
        yield (
            Confidence.LOW,
            f"{spins}. Idle SMs beside a busy wire are taken for that, and may be small kernels.",
        )
    elif bottleneck is Bottleneck.NETWORK:
        yield Confidence.MEDIUM, f"{spins}, so this rests on the wire alone."
    elif bottleneck is Bottleneck.STRAGGLER and run.gpu_waiting:
        yield (
            Confidence.MEDIUM,
            f"{spins}, so the wait is inferred from how the ranks differ.",
        )
    elif bottleneck is Bottleneck.GPU:
        # Ranks on one node exchange over NVLink, PCIe or shared memory, whose waits are not seen.
        apart = len({process.node for process in run.counted}) == len(run.counted) > 1
        if (counter(run, "sm_percent") or 0) >= 100 * FULL:
            yield Confidence.MEDIUM, f"{spins}, but on few SMs, and most were at work."
        elif apart and not unseen and run.wire < 1 - FULL:
            yield Confidence.MEDIUM, f"{spins}, but the wire was mostly free."
        else:
            yield (
                Confidence.LOW,
                f"{spins} for other ranks, and that is not seen. One slow GPU would look the same"
                " as this. A PyTorch profiler trace of each rank tells them apart.",
            )

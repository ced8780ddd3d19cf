"""What starves a GPU, or slows it down."""

from collections.abc import Iterator

import numpy as np

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Cost, Costs, Wanted
from mlprobe.analyzers.findings.evidence import Evidence, places
from mlprobe.analyzers.findings.finding import NOTICEABLE, Advice, Finding
from mlprobe.analyzers.grid import FULL
from mlprobe.analyzers.judge import gpus
from mlprobe.analyzers.platforms.gpu_calls import Transfer, transfer_of
from mlprobe.analyzers.platforms.rules import Period, Tag
from mlprobe.analyzers.reduce.gpu_waits import transfer_in
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.vocabulary import MODEL, Activity, Bottleneck, Resource, Section
from mlprobe.units import percent, size

# Even from pageable memory, over an old link, a copy moves this much in a second.
_SLOWEST_COPY_BYTES_PER_S = 1e9
# A GPU that is busy for less than this runs next to none of the model.
_UNUSED = 0.02
# Tensor cores that are active for less than this have little or no half-precision work.
_TENSOR_PERCENT = 5
# A batch is small if it uses at most this much of both the GPU's SMs and its memory.
_HALF = 0.5
# A library's module, a word of its line that waits for the GPU, and the remedy.
_SETTINGS_THAT_SYNC = (
    ("amp.grad_scaler", "found_inf", "fuse_scaled_step"),
    ("transformers.trainer", "isnan", "no_nan_filter"),
)
_THROTTLES = {
    "heat": ("heat", "cool_gpu"),
    "power_supply": ("its hardware's own brake", "check_power_supply"),
    "power_limit": ("a power limit below its default", "raise_power_limit"),
}


def idle_share(evidence: Evidence) -> float:
    """Of the GPUs that set the pace. It is 0 where none was read."""
    run = evidence.run
    seen = (p.holdings.gpu_busy for p in gpus.pacing(run) if p.holdings.gpu_busy is not None)
    # A trace's figure is exact, and a counter's falls short.
    full = 1 if run.trace else FULL
    shares = [np.where(busy >= full, 0, 1 - busy)[run.window.bins].mean() for busy in seen]
    return float(np.mean(shares)) if shares else 0.0


def _on_gpu(cost: Cost) -> bool:
    return cost.end.resource is Resource.GPU


def _copies(evidence: Evidence) -> set[Transfer]:
    """`.cpu()` is a copy where PCIe's bytes account for its time, and otherwise only a wait."""
    fetching = gpus.share_in(evidence.run, lambda stack: transfer_in(stack) is Transfer.TO_HOST)
    sent = gpus.counter(evidence.run, "pcie_sent_bytes_per_s") or 0
    if evidence.run.trace or sent > fetching * _SLOWEST_COPY_BYTES_PER_S:
        return {Transfer.TO_DEVICE, Transfer.TO_HOST}
    return {Transfer.TO_DEVICE}


def _cost_of_waiting(unclaimed: Costs, evidence: Evidence, waits: Wanted) -> tuple[Costs, Costs]:
    """The calls that wait, and what they cost. Without them, Python and the GPU would work side by
    side. So they cost their own time or the GPU's idle time, whichever is less."""
    calls = evidence.costs.where(waits)
    starved = unclaimed.where(
        lambda cost: cost.end.resource is Resource.CPU and cost.end.activity is not Activity.INPUT
    )
    return calls, starved.at_most(min(calls.share, idle_share(evidence)), first=waits)


def _where(calls: Costs) -> str:
    operator = f" in `{calls.operator}`" if calls.operator else ""
    return f"{operator}{places(calls.line)['at']}"


def gpu_sync(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if not idle_share(evidence):
        return
    syncs = set(Transfer) - _copies(evidence)
    calls, found = _cost_of_waiting(
        unclaimed, evidence, lambda c: transfer_in(c.end.stack) in syncs
    )
    if found.share >= NOTICEABLE:
        yield Finding(
            found,
            f"Python stops for the GPU's results{_where(calls)}, which leaves the GPU"
            f" idle for {percent(found.share)} of training.",
            [_sync_less(calls, found, evidence)],
        )


def _sync_less(calls: Costs, found: Costs, evidence: Evidence) -> Advice | None:
    """A library's own stop has no line that the user could change, but it may have a setting."""

    def remedy(cost: Cost) -> str:
        frame = cost.end.stack.frames[-1]
        called = transfer_of((f"{frame.module}.{frame.function.rpartition('.')[2]}",), "")
        if frame.users or called or not transfer_of((), frame.source):
            return "sync_less"
        for module, marker, name in _SETTINGS_THAT_SYNC:
            if frame.module.endswith(module) and marker in frame.source:
                return name
        return ""

    name, share = calls.by(remedy).most_common(1)[0]
    line = calls.where(lambda cost: remedy(cost) == name).line
    return evidence.advise(name, min(share, found.share), line) if name else None


def gpu_copies(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if not idle_share(evidence):
        return
    copies = _copies(evidence)
    calls, found = _cost_of_waiting(
        unclaimed, evidence, lambda c: transfer_in(c.end.stack) in copies
    )
    if found.share < NOTICEABLE:
        return
    if calls.largest(lambda cost: transfer_in(cost.end.stack)) is Transfer.TO_HOST:
        way, column, remedy = "from", "pcie_sent_bytes_per_s", "copy_back_less"
    else:
        way, column, remedy = "to", "pcie_received_bytes_per_s", "copy_ahead"
    rate = gpus.counter(evidence.run, column)
    moved = "" if rate is None else f" PCIe carries {size(rate)}/s that way."
    # What the remedy saves depends on how much of the copying then hides behind the GPU's work.
    yield Finding(
        found,
        f"Copies {way} the GPU{places(calls.line)['at']} leave it idle for {percent(found.share)}"
        f" of training.{moved}",
        [evidence.advise(remedy, line=calls.line)],
    )


def launches(cost: Cost) -> bool:
    stack = cost.own.stack
    in_step = stack.period is Period.STEP and stack.section is Section.OTHER
    issues = stack.section in MODEL or in_step or Tag.DISPATCHES in stack.tags
    if Tag.HOST_OPERATOR in stack.tags:
        return False
    computes = cost.via is Via.OWN and cost.own.activity is Activity.COMPUTE
    return issues and computes and cost.bottleneck is Bottleneck.CPU and not transfer_in(stack)


def fewer_launches(_: Costs, __: Frame | None, evidence: Evidence) -> Advice | None:
    if trace := evidence.run.trace:
        return None if trace.has_cuda_graphs else evidence.advise("fewer_launches")
    is_unused = 1 - idle_share(evidence) < _UNUSED
    return evidence.advise("use_gpu" if is_unused else "fewer_launches")


def _memory_used(evidence: Evidence) -> float:
    """The peak share of the fullest GPU. One that was not read counts as full."""
    shares = (
        gpu.memory_bytes / gpu.facts["total_bytes"]
        if gpu.memory_bytes and gpu.facts.get("total_bytes")
        else 1
        for gpu in gpus.own(evidence.run)
    )
    return max(shares, default=1)


def _has_room_for_batch(evidence: Evidence) -> bool:
    return _memory_used(evidence) <= _HALF and _UNUSED <= 1 - idle_share(evidence) <= _HALF


def larger_batch(_: Costs, __: Frame | None, evidence: Evidence) -> Advice | None:
    return evidence.advise("larger_batch") if _has_room_for_batch(evidence) else None


def room_for_batch(_: Costs, evidence: Evidence) -> dict[str, object]:
    if not _has_room_for_batch(evidence):
        return {"room": ""}
    return {"room": " The batch is small for this GPU: one twice as large would fit its memory."}


def small_batch(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """The GPU always has a kernel, and each is too small to fill it."""
    run = evidence.run
    sm_percent, busy = gpus.counter(run, "sm_percent"), gpus.busy(run, run.window.bins)
    # A collective that waits looks the same.
    if not sm_percent or not busy or gpus.exchanges_on_gpus(run):
        return
    filled = sm_percent / 100 / busy
    if filled <= _HALF and _memory_used(evidence) <= _HALF:
        yield Finding(
            unclaimed.where(_on_gpu).times(1 - filled),
            "The batch is too small for the GPU. Its kernels leave most SMs idle, and one twice as"
            " large would fit its memory.",
            [evidence.advise("larger_batch")],
        )


def keeps_its_clock(evidence: Evidence, worker: Process) -> bool:
    """Whether its GPU is of the same model as the others, and runs as fast, with no rival."""
    run = evidence.run
    everyones = gpus.own(run)
    its = [gpu for gpu, processes in everyones.items() if worker in processes]
    if not its or any("clock_mhz" not in gpu.counters for gpu in everyones):
        return False
    clocks = {gpu: gpu.counters["clock_mhz"][run.window.bins].mean() for gpu in everyones}
    alike = len({gpu.name for gpu in everyones}) == 1
    as_fast = min(clocks[gpu] for gpu in its) >= (1 - NOTICEABLE) * max(clocks.values())
    return alike and as_fast and not any(gpus.strangers(run, gpu, worker.node) for gpu in its)


def gpu_shared(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    run, found = evidence.run, []
    for gpu, processes in gpus.own(run).items():
        node = processes[0].node
        rivals = {pid: busy for pid, busy in gpus.strangers(run, gpu, node).items() if busy}
        if (theirs := sum(rivals.values())) >= gpus.RIVAL and gpu.own_busy is not None:
            # Programs take turns, so the job waits for about as long as it works, at most.
            share = min(theirs, float(gpu.own_busy[run.window.bins].mean()))
            costs = unclaimed.at_most(share, first=_on_gpu)
            message = (
                f"Another program (pid {max(rivals, key=rivals.__getitem__)}) keeps {gpu.label} of"
                f" {node} busy {percent(min(theirs, 1))} of the time, and the job takes turns with"
                " it."
            )
            found.append(Finding(costs, message, [evidence.advise("free_gpu", costs.share)], node))
    yield from sorted(found, key=lambda finding: -finding.costs.share)[:1]


def gpu_throttled(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    run, bins, found = evidence.run, evidence.run.window.bins, []
    for gpu, processes in gpus.own(run).items():
        clock, top = gpu.counters.get("clock_mhz"), gpu.facts.get("top_clock_mhz")
        if clock is None or not top or gpu.own_busy is None:
            continue
        for cause, held in gpu.throttled.items():
            share = float((held * gpu.own_busy * (1 - clock / top))[bins].mean())
            if share < NOTICEABLE:
                continue
            why, remedy = _THROTTLES[cause]
            message = (
                f"{gpu.label} of {processes[0].node} is slowed by {why} for"
                f" {percent(held[bins].mean())} of training, to"
                f" {np.average(clock[bins], weights=held[bins]):,.0f} of {top:,} MHz."
            )
            # Other ranks that wait for this GPU are part of what it costs.
            costs = unclaimed.where(_on_gpu).at_most(share, first=lambda c: c.via is not Via.OWN)
            found.append(Finding(costs, message, [evidence.advise(remedy)], processes[0].node))
    yield from sorted(found, key=lambda finding: -finding.costs.share)[:1]


def full_precision(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    if evidence.judgement.verdict.bottleneck is not Bottleneck.GPU:
        return
    tensor, trace = gpus.counter(evidence.run, "tensor_percent"), evidence.run.trace
    if tensor is not None and tensor < _TENSOR_PERCENT:
        message = "The GPU is kept busy, but its tensor cores are nearly unused."
        yield Finding(unclaimed.where(_on_gpu), message, [evidence.advise("mixed_precision")])
    # A job with any kernel in half precision has chosen what stays in float32.
    if trace and not trace.has_half_kernels:
        found = unclaimed.where(lambda cost: _on_gpu(cost) and cost.has(Tag.FULL_PRECISION))
        message = (
            f"Matrix products and convolutions in float32 take {percent(found.share)} of training."
        )
        if trace.lacks_bfloat16:
            old = "This GPU has no bfloat16, and float16 needs a `GradScaler`."
            yield Finding(found, f"{message} {old}", [])
        else:
            yield Finding(found, message, [evidence.advise("mixed_precision")])


TESTS = (gpu_shared, gpu_throttled, gpu_sync, gpu_copies)

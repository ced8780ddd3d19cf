"""The evidence about PyTorch's settings: the optimizer's form, its checks, and DDP's buckets."""

from collections.abc import Iterator

from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import NOTICEABLE, Advice, Finding
from mlprobe.analyzers.findings.operators import inside
from mlprobe.analyzers.findings.path_rule import PathRule
from mlprobe.analyzers.findings.traffic import gradient_bytes_per_step, parameter_bytes
from mlprobe.analyzers.platforms.names import matches
from mlprobe.analyzers.platforms.rules import FrameKind, Tag
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.vocabulary import Activity, Bottleneck, Section
from mlprobe.units import percent, size

# The optimizers that make many passes over each weight, and have a fused form.
_UNFUSED = "_single_tensor_adam* _multi_tensor_adam* _single_tensor_adagrad _multi_tensor_adagrad"
_FUSABLE = {
    "torch.optim.adam": "Adam",
    "torch.optim.adamw": "AdamW",
    "torch.optim.adagrad": "Adagrad",
}
_CHECKS = ("__init__", "_validate_sample")
_WRAPPERS = ("DistributedDataParallel", "FullyShardedDataParallel")
# With this many buckets, all but the first part of the backward pass runs beside the exchange.
_BUCKETS = 8
_MEGABYTE = 1 << 20


def is_unfused_update(cost: Cost) -> bool:
    frames = cost.own.stack.frames
    is_update = any(f.module in _FUSABLE and matches(_UNFUSED, f.function) for f in frames)
    return is_update and cost.own.stack.inside is not None and cost.bottleneck is Bottleneck.CPU


def could_fuse(found: Costs, evidence: Evidence) -> bool:
    return fuse(found, None, evidence) is not None


def optimizer_class(found: Costs, evidence: Evidence) -> dict[str, object]:
    """`AdamW` runs the code of `Adam`, so only the object's class tells them apart."""
    classes = evidence.job.values("Optimizer", "class") & set(_FUSABLE.values())
    return {"call": min(map(str, classes), default="")}


def fuse(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    names = optimizer_class(found, evidence)
    if not names["call"]:
        return None
    return evidence.advise("fused_optimizer", 0.75 * found.share, line, **names)


def checks_distribution(cost: Cost) -> bool:
    return any(
        frame.module == "torch.distributions.distribution" and frame.function in _CHECKS
        for frame in cost.own.stack.frames
    )


def _waits_for_own_collective(cost: Cost) -> bool:
    """The wrappers' own traffic, and an all-to-all's tokens, have remedies under the full link."""
    stack = cost.own.stack
    is_wrappers = not stack.tags.isdisjoint({Tag.GATHERS_PARAMETERS, Tag.SENDS_BUFFERS})
    is_own = stack.label.kind is FrameKind.COLLECTIVE and not is_wrappers
    waits = cost.bottleneck is Bottleneck.NETWORK
    return is_own and waits and stack.label.activity is not Activity.SHUFFLE


def is_in_module(cost: Cost) -> bool:
    return _class_of(cost) not in (None, *_WRAPPERS)


def is_collective_in_module(cost: Cost) -> bool:
    return is_in_module(cost) and _waits_for_own_collective(cost)


def _is_its_backward(cost: Cost) -> bool:
    """A collective in a forward pass has one in the backward pass of its `autograd.Function`."""
    stack = cost.own.stack
    if stack.section is not Section.BACKWARD or not _waits_for_own_collective(cost):
        return False
    return any(frame.module == "torch.autograd.function" for frame in stack.frames)


def module_class(found: Costs, _: Evidence) -> dict[str, object]:
    return {"module": found.largest(_class_of)}


def _class_of(cost: Cost) -> str | None:
    return cost.own.stack.inside.module_class if cost.own.stack.inside else None


def without_collective(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    if "Norm" in (found.largest(_class_of) or ""):
        return evidence.advise("local_statistics", found.share, line)
    return evidence.advise("module_on_one_node", None, line)


COLLECTIVE_IN_MODULE = PathRule(
    "collective_in_module",
    lambda cost: is_collective_in_module(cost) or _is_its_backward(cost),
    NOTICEABLE,
    "`{module}` waits for a collective{at} each time that it is called, for {share} of training.",
    (without_collective,),
    holds=lambda found, _: found.where(is_collective_in_module).share >= found.share / 4,
    details=module_class,
)


def late_gradients(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """DDP sends a bucket once it is full, so gradients that fit in one wait for the whole pass."""
    run, steps = evidence.run, evidence.run.steps
    cap = evidence.job.value("DistributedDataParallel", "bucket_bytes_cap")
    if not isinstance(cap, int) or not steps or not steps.count or evidence.job.on_gpu:
        return
    gradients = gradient_bytes_per_step(evidence)
    if most := parameter_bytes(evidence):
        gradients = min(gradients, most)
    if not 2 * _MEGABYTE <= gradients <= 2 * cap:
        return
    waits = unclaimed.where(
        lambda cost: (
            cost.bottleneck is Bottleneck.NETWORK and cost.own.stack.section is Section.BACKWARD
        )
    )
    # Under accumulation, only an update's last pass sends.
    passes = steps.passes_per_step or 1
    computing = evidence.costs.where(lambda cost: inside(cost).backward).share / passes
    hidden = max(run.wire - evidence.path.transfer - evidence.path.latency, 0)
    found = waits.at_most(min(computing, waits.share + hidden) * (1 - 2 / _BUCKETS) - hidden)
    if found.share < NOTICEABLE:
        return
    megabytes = max(round(gradients / _BUCKETS / _MEGABYTE), 1)
    yield Finding(
        found,
        f"The gradients are about {size(gradients)}, and DDP's buckets hold {size(cap)}. So the"
        f" link waits for the backward pass, which costs {percent(found.share)} of training.",
        [evidence.advise("small_buckets", found.share, megabytes=megabytes)],
    )

"""Work that the model need not do: on padding, in small passes, for unused gradients, or twice."""

from collections.abc import Iterator
from math import prod

from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings import allocator
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import LARGE, Advice, Finding
from mlprobe.analyzers.findings.operators import (
    compile_model,
    inside,
    is_in_passes,
    is_tiny,
    outermost_apart,
    shape_at,
    shapes,
    small_part,
    too_brief,
)
from mlprobe.analyzers.platforms.torch_tuning import micro_batch_growth
from mlprobe.analyzers.reduce.inside import Shape
from mlprobe.analyzers.reduce.sections import TRAINING
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.vocabulary import Resource, Section
from mlprobe.units import percent, plural

# Batches of ordinary text that are padded to their longest are about a third padding.
_UNEVEN_LENGTHS = 0.5
# Reading a layer's weights takes as long as multiplying them by about this many rows.
_ROWS_PER_READ = 16
_TINY_BATCH = _ROWS_PER_READ // 4
# By operator, the places among its shapes of the rows, and of the weight.
_LAYERS = {"linear": (0, 1), "addmm": (1, 2), "AddmmBackward0": (0, 3), "MmBackward0": (0, 2)}
# Building the graph takes about this part of a forward pass, beside the memory that it holds.
_GRAPH_PART = 0.1
# We cannot tell how large the activations are, so memory must have room to grow this many times.
_MEMORY_GROWTH = 5
_WHOLE_SAMPLERS = {"RandomSampler", "SequentialSampler"}
# These give the user's loader a sampler of their own, in a copy that we may not have seen.
_SHARD_LOADERS = "accelerate.* *lightning*.* ray.train.* deepspeed.*"


def _mask_share(evidence: Evidence, name: str) -> float:
    values = [v for v in evidence.job.values("attention_mask", name) if isinstance(v, int | float)]
    return sum(values) / len(values) if values else 0


def _weights(passes: Costs) -> set[Shape]:
    layers = ((cost, _LAYERS.get(inside(cost).operator or "")) for cost, _ in passes)
    found = {shape_at(cost, places[1]) for cost, places in layers if places} - {()}
    return found | {shape[::-1] for shape in found}


def _share_of_any_batch(passes: Costs) -> float:
    """The time that a pass takes however few tokens it has: in Python, and on the weights."""
    weights, total = _weights(passes), 0.0
    for cost, share in passes:
        operator = inside(cost).operator
        matrices = [shape for shape in shapes(cost) if len(shape) > 1]
        on_weights = matrices and all(shape in weights for shape in matrices)
        in_python = not operator and not inside(cost).backward
        if on_weights or in_python or is_tiny(cost) or operator == "AccumulateGrad":
            total += share
        elif operator in _LAYERS and (rows := shape_at(cost, _LAYERS[operator][0])):
            total += share * _ROWS_PER_READ / (_ROWS_PER_READ + prod(rows[:-1]))
    return total


def _avoidable_padding(evidence: Evidence) -> dict[str, float]:
    """By remedy, the share of all tokens that it removes."""
    beyond = _mask_share(evidence, "beyond_longest_share")
    between = _mask_share(evidence, "padding_share") - beyond
    if between >= _UNEVEN_LENGTHS:
        return {"pad_less": beyond, "batch_by_length": between}
    return {"pad_less": beyond}


def padding_share(passes: Costs, evidence: Evidence) -> float:
    part = sum(_avoidable_padding(evidence).values())
    return part * (passes.share - _share_of_any_batch(passes)) if part else 0


def padded_tokens(_: Costs, evidence: Evidence) -> dict[str, object]:
    return {"padded": percent(_mask_share(evidence, "padding_share"))}


def less_padding(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    parts = _avoidable_padding(evidence)
    remedy = max(parts, key=parts.__getitem__)
    return evidence.advise(remedy, found.share * parts[remedy] / sum(parts.values()), line)


def _passes(evidence: Evidence) -> int:
    """Of one update. Counted ones are micro-batches only where one line makes them all, since a
    GAN also has several, for different losses."""
    job, steps = evidence.job, evidence.run.steps
    for declared in (
        job.value("TrainingArguments", "gradient_accumulation_steps"),
        job.value("LightningTrainer", "accumulate_grad_batches"),
    ):
        if isinstance(declared, int):
            return declared
    backward = evidence.costs.where(lambda cost: cost.own.stack.section is Section.BACKWARD)
    has_one_line = len(backward.by(lambda cost: cost.line)) == 1
    if not steps or not steps.passes_per_step or not has_one_line:
        return 1
    return max(round(steps.passes_per_step), 1)


def is_in_training_pass(cost: Cost) -> bool:
    return is_in_passes(cost) and cost.own.stack.section is not Section.EVALUATION


def repeated_share(passes: Costs, evidence: Evidence) -> float:
    factor = micro_batch_growth(_passes(evidence))
    return _share_of_any_batch(passes) * (1 - 1 / factor) if factor > 1 else 0


def micro_batches(_: Costs, evidence: Evidence) -> dict[str, object]:
    return {"passes": _passes(evidence)}


def larger_micro_batch(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    had = _passes(evidence)
    factor = micro_batch_growth(had)
    values = {"had": had, "factor": factor, "passes": had // factor}
    size = evidence.job.value("TrainingArguments", "per_device_train_batch_size")
    if isinstance(size, int):
        values["batch_size"] = size * factor
    return evidence.advise("larger_micro_batch", found.share, line, **values)


def _rows(cost: Cost) -> int | None:
    shape = shape_at(cost, _LAYERS[inside(cost).operator or ""][0])
    return prod(shape[:-1]) if shape else None


def tiny_batch(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    passes = unclaimed.where(is_in_training_pass)
    layers = passes.where(lambda cost: inside(cost).operator in _LAYERS)
    # A layer that is over too soon for its shapes to be read has no more rows than samples.
    samples = evidence.run.steps.samples_per_pass if evidence.run.steps else None
    rows = layers.largest(_rows) or round(samples or 0)
    if evidence.job.on_gpu or not 0 < rows <= _TINY_BATCH or _passes(evidence) > 1:
        return
    updating = unclaimed.where(lambda cost: cost.own.stack.section is Section.OPTIMIZER)
    found = passes.at_most(_share_of_any_batch(passes) + too_brief(passes).share) + updating
    # Compiling leaves learning alone, so where it would help, `small_operations` gets this time.
    could_compile = compile_model(found, None, evidence) and 2 * small_part(passes) > 1
    if found.share >= 2 * LARGE and not could_compile:
        yield Finding(
            found,
            f"The layers are trained on {plural(rows, 'row')} at a time. What a step costs however"
            f" few it has takes {percent(found.share)} of training.",
            [evidence.advise("more_samples", found.share * (1 - 1 / 8))],
        )


def evaluates_with_gradients(cost: Cost) -> bool:
    return inside(cost).training is False and bool(inside(cost).grad) and not inside(cost).backward


def graph_share(found: Costs, evidence: Evidence) -> float:
    """The graph keeps every activation, so none of their memory is used again."""
    return min(_GRAPH_PART * found.share + allocator.faulting_share(found, evidence), found.share)


def needs_no_gradients(found: Costs, evidence: Evidence) -> bool:
    """A part that is frozen for good builds no graph. An adversarial attack, or a model that is
    trained with its dropout off, does use the graph that it builds."""
    backward = evidence.costs.where(lambda cost: inside(cost).backward)
    if evidence.job.on_gpu or backward.where(lambda cost: inside(cost).training is False):
        return False
    trained = backward.by(_module)
    return bool(found.where(lambda cost: _module(cost) in trained))


def _module(cost: Cost) -> tuple[str | None, str | None]:
    return inside(cost).model, inside(cost).module


def no_grad(found: Costs, _: Frame | None, evidence: Evidence) -> Advice | None:
    """The outermost line that only evaluation runs."""
    training = evidence.costs.where(
        lambda cost: cost.own.stack.section in TRAINING or inside(cost).training
    )
    shared = {frame for cost, _ in training for frame in cost.own.stack.frames}
    line = found.largest(lambda cost: outermost_apart(cost, shared))
    return evidence.advise("no_grad_evaluation", found.share, line)


def evaluate_less(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    """Not while part of this time is a needless graph's, which can cost far more than it shows."""
    with_gradients = evidence.costs.where(
        lambda cost: evaluates_with_gradients(cost) and cost.is_in(Section.EVALUATION)
    )
    if (with_gradients - found) and needs_no_gradients(with_gradients, evidence):
        return None
    return evidence.advise("evaluate_less", 0.5 * found.share, line)


def is_recomputing(cost: Cost) -> bool:
    stack = cost.own.stack
    if not inside(cost).backward or inside(cost).grad is None:  # autograd's own have no grad mode
        return False
    return any(frame.module == "torch.utils.checkpoint" for frame in stack.frames)


def has_memory_to_spare(_: Costs, evidence: Evidence) -> bool:
    used = [(h.memory.peak_used_bytes, h.memory.limit_bytes) for h in evidence.memory.values()]
    has_room = bool(used) and all(_MEMORY_GROWTH * peak <= limit for peak, limit in used)
    return has_room and not evidence.job.on_gpu


def unsharded_data(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    job, run = evidence.job, evidence.run
    ranks = max(run.world_size, len(run.counted))
    wraps = job.values("DistributedDataParallel", "class") or job.runs("torch.distributed.fsdp.*")
    if ranks < 2 or not wraps or job.runs(_SHARD_LOADERS) or not job.runs("torch.utils.data.*"):
        return
    # Of every loader, since the time may go to one that evaluates.
    settings = [s for p in run.counted for s in p.settings if s.owner == "DataLoader"]
    samplers = {s.value for s in settings if s.name == "sampler"}
    length = job.value("DataLoader", "dataset_length")
    is_whole = (
        samplers <= _WHOLE_SAMPLERS
        and job.values("DataLoader", "batch_sampler") == {"BatchSampler"}
        and "Subset" not in job.values("DataLoader", "dataset")
    )
    if not is_whole or not isinstance(length, int):
        return
    # Waits are left whole, since what causes them matters even if the ranks' data differs.
    working = unclaimed.where(lambda cost: cost.own.resource in (Resource.CPU, Resource.GPU))
    found = working.times(1 - 1 / ranks)
    yield Finding(
        found,
        f"Each of {ranks} ranks reads all {length:,} samples of its data set in every epoch,"
        f" through a `{job.value('DataLoader', 'sampler') or 'Sampler'}`. If they hold the same"
        " data, more ranks do not shorten an epoch.",
        [evidence.advise("distributed_sampler", found.share)],
    )

"""The remedies for what is found inside a PyTorch step: its operators, types and settings."""

import re
from dataclasses import replace

from mlprobe.analyzers.platforms.remedy import (
    AT_TOP,
    BEFORE_LOOP,
    IN_PLACE,
    Job,
    Remedy,
    Values,
    argument_of,
)
from mlprobe.analyzers.platforms.rules import Platform
from mlprobe.analyzers.platforms.source_line import statement_in
from mlprobe.analyzers.platforms.trial import Trial
from mlprobe.analyzers.vocabulary import Activity, Effect, Section

_TRAINER = "transformers.trainer.*"
_TRAINER_ARGUMENT = argument_of("TrainingArguments")
_DDP = "DistributedDataParallel"
_FIRST_FUSED_ON_CPU = (2, 4)
# We cannot tell how much memory a larger micro-batch needs, so it grows no more than this.
_MOST_GROWTH = 8


def _can_fuse(job: Job) -> bool:
    if True in job.values("Optimizer", "fused") or not job.values("Optimizer", "fused"):
        return False
    version = re.match(r"(\d+)\.(\d+)", str(job.value("torch", "version")))
    return job.on_gpu or bool(version and (int(version[1]), int(version[2])) >= _FIRST_FUSED_ON_CPU)


def _fused_argument(job: Job, _: str) -> Values:
    """The Trainer makes the optimizer itself, unless the user's code holds one."""
    if job.values("TrainingArguments", "optim") == {"adamw_torch"} and not job.the("Optimizer"):
        return {"call": "TrainingArguments", "arguments": "optim='adamw_torch_fused',"}
    if True in job.values("Optimizer", "foreach"):
        return {"arguments": "fused=True,\nforeach=False,"}
    return {"arguments": "fused=True,"}


def _fusable_class(job: Job) -> Values | None:
    classes = job.values("Optimizer", "class") & {"Adam", "AdamW", "Adagrad", "SGD"}
    return {"call": min(map(str, classes))} if classes else None


def _float32_argument(job: Job, _: str) -> Values:
    for flag in ("bf16", "fp16"):
        if True in job.values("TrainingArguments", flag):
            return {"call": "TrainingArguments", "argument": f"{flag}=False"}
    if job.values("LightningTrainer", "precision") - {"32-true"}:
        return {"call": "Trainer", "argument": "precision='32-true'"}
    if job.values("Accelerator", "mixed_precision") - {"no"}:
        return {"call": "Accelerator", "argument": "mixed_precision='no'"}
    return {}


def micro_batch_growth(passes: int) -> int:
    return max(factor for factor in range(1, _MOST_GROWTH + 1) if passes % factor == 0)


def _declared_micro_batches(job: Job) -> Values | None:
    passes = job.value("TrainingArguments", "gradient_accumulation_steps")
    size = job.value("TrainingArguments", "per_device_train_batch_size")
    if not isinstance(passes, int) or not isinstance(size, int):
        return None
    factor = micro_batch_growth(passes)
    return {"batch_size": size * factor, "passes": passes // factor} if factor > 1 else None


def _takes_sparse_gradients(job: Job) -> bool:
    """Plain SGD does. Momentum and weight decay change every row in each step."""
    extras = job.values("Optimizer", "momentum") | job.values("Optimizer", "weight_decay")
    is_plain = job.values("Optimizer", "class") == {"SGD"} and not any(extras)
    return is_plain and not job.runs("torch.nn.utils.clip_grad.*")


def _statement(_: Job, source: str) -> Values:
    return {"statement": source} if statement_in(source) else {}


def _loader(job: Job, _: str) -> Values:
    loader = job.the("DataLoader")
    if not loader:
        return {}
    return {"loader": loader.variable, "shuffle": loader.settings.get("sampler") == "RandomSampler"}


def _stacks_plain_rows(job: Job) -> bool:
    """A `ConcatDataset` cannot be given a list of rows."""
    is_plain = job.values("DataLoader", "dataset") <= {"TensorDataset", "Subset"}
    return is_plain and job.values("DataLoader", "collate_fn") <= {"default_collate"}


def _plain_order(job: Job, _: str) -> Values:
    order, size = job.value("DataLoader", "sampler"), job.value("DataLoader", "batch_size")
    if order not in ("RandomSampler", "SequentialSampler") or not size:
        return {}
    return {"order": order, "batch_size": size, "drop_last": job.value("DataLoader", "drop_last")}


_PAD_LESS = Remedy(
    "pad_less",
    "Pad each batch only to its longest sequence, as a tokenizer's `padding='longest'` does.",
    Effect.CHANGES,
    "It does if the loss counts the padding, or if padding on the left shifts the positions."
    " Otherwise learning is the same.",
    trial=Trial(),
)
# An encoder-decoder's labels can be as wide as its inputs, and longer than the longest of those.
_CUT_PADDING = """\
# Before {trainer}.train():
def cut_padding(rows, collate={trainer}.data_collator):
    batch = collate(rows)
    shape, used = batch['attention_mask'].shape, batch['attention_mask'].bool().any(0)
    if 'labels' in batch and batch['labels'].shape == shape:
        used |= (batch['labels'] != -100).any(0)
    for name, part in batch.items():
        if getattr(part, 'shape', ())[:2] == shape:
            batch[name] = part[:, used]
    return batch
{trainer}.data_collator = cut_padding"""
_LARGER_MICRO_BATCH = Remedy(
    "larger_micro_batch",
    "Make each micro-batch {factor} times as large, and accumulate over {passes} in place of"
    " {had}. The activations then need {factor} times the memory.",
    Effect.ROUNDING,
    "Each update has the same samples. Only batch normalization, or a loss that compares samples,"
    " sees more of them at once.",
    trial=Trial((Section.FORWARD, Section.BACKWARD), values=_declared_micro_batches),
)
_SMALL_BUCKETS = Remedy(
    "small_buckets",
    "Give DDP `bucket_cap_mb={megabytes}`, so that it sends the last layers' gradients while it"
    " computes the others.",
    Effect.ROUNDING,
    code=f"{argument_of(_DDP)}\nbucket_cap_mb={{megabytes}},",
    trial=Trial((Activity.PARAMETER_EXCHANGE,), values=lambda job: {"megabytes": 2}),
)

_OF_TYPES = [
    Remedy(
        "full_precision_cpu",
        "Compute in float32 on this processor: turn autocast off, and do not cast the model to"
        " {dtype}.",
        Effect.ROUNDING,
        code="# Set in the arguments of {call}(...):\n{argument},",
        fills=_float32_argument,
        trial=Trial(),
    ),
    Remedy(
        "single_precision",
        "Compute in float32: call `.float()` on the model, and on arrays that come from NumPy.",
        Effect.CHANGES,
        "Numbers keep 7 digits in place of 16. Most networks learn the same, but a solver or a"
        " Cholesky factor may need the rest.",
    ),
    Remedy(
        "channels_last",
        "Keep the images with their channels last, as the convolutions' kernels want them. If"
        " `.view` then refuses a tensor, use `.reshape`.",
        Effect.ROUNDING,
        code=f"{BEFORE_LOOP}\nimport torch\n{{model}}.to(memory_format=torch.channels_last)",
        needs=lambda job: job.values("torch", "channels_last") == {False},
        trial=Trial((Section.FORWARD, Section.BACKWARD)),
    ),
]
_OF_BACKWARD_OPERATORS = [
    Remedy(
        "sparse_embedding",
        "Give the embedding{name} `sparse=True`, so that a step touches only the rows it used.",
        Effect.ROUNDING,
        code=f"{argument_of('Embedding')}\nsparse=True,",
        needs=_takes_sparse_gradients,
        trial=Trial(),
    ),
    Remedy(
        "sparse_optimizer",
        "Give the embedding{name} `sparse=True`, and an optimizer of its own that takes sparse"
        " gradients: `torch.optim.SparseAdam`, or plain SGD. Leave it out of gradient clipping.",
        Effect.CHANGES,
        "Momentum and weight decay no longer move the rows that a step did not use.",
        needs=lambda job: not _takes_sparse_gradients(job),
    ),
    Remedy(
        "index_select",
        "Look the rows up{at} with `index_select`, whose backward pass is cheaper. If equal indices"
        " lie together, broadcast each row over its part instead, which saves nearly all of it.",
        Effect.ROUNDING,
        code=f"{IN_PLACE}\n{{rewritten}}",
    ),
    Remedy(
        "unbind_once",
        "Take the tensor apart once, before the loop, with `unbind` or `split`, and use its"
        " parts{at}.",
        Effect.ROUNDING,
        code=f"# Before the loop around {{place}}:\n{{unbinding}}\n{IN_PLACE}\n{{rewritten}}",
    ),
]
_OF_WASTED_WORK = [
    replace(_PAD_LESS, code=_CUT_PADDING, only_with=_TRAINER),
    _PAD_LESS,
    Remedy(
        "batch_by_length",
        "Put sequences of similar length in each batch, with a sampler that sorts or buckets them.",
        Effect.CHANGES,
        "The batches are made up differently, so the model sees its data in another order.",
        needs=lambda job: (
            True not in job.values("TrainingArguments", "group_by_length")
            and "LengthGroupedSampler" not in job.values("DataLoader", "sampler")
        ),
    ),
    replace(
        _LARGER_MICRO_BATCH,
        code=f"{_TRAINER_ARGUMENT}\nper_device_train_batch_size={{batch_size}},\n"
        "gradient_accumulation_steps={passes},",
        only_with=_TRAINER,
    ),
    _LARGER_MICRO_BATCH,
    Remedy(
        "more_rows",
        "The model is called{at} on {rows} at a time. Give each call four times as many, as by"
        " stepping more environments side by side. What is needed only later, such as a critic's"
        " values, can be computed in one call after the loop.",
        Effect.CHANGES,
        "With more environments, each rollout is shorter for the same samples. One later call"
        " changes only the rounding.",
    ),
    Remedy(
        "penalize_used_rows",
        "Compute that term of the loss, such as an L2 penalty, only on the rows of the"
        " embedding{name} that the batch uses. Then give it `sparse=True`, if it has not.",
        Effect.CHANGES,
        "A row is then penalized as often as it is used, so tune the penalty's weight again.",
    ),
    Remedy(
        "vectorize",
        "Replace the loop{at} with operations on whole tensors: stack its items and make one call,"
        " or use a mask, `gather` or `repeat_interleave`. A layer that keeps a state between its"
        " calls must stay in the loop. If the result is the same in every step, compute it once.",
        Effect.ROUNDING,
        "A layer that looks across its batch, such as `BatchNorm`, would see all turns at once.",
    ),
    Remedy(
        "whole_sequences",
        "Replace the loop{at} with one call of `nn.LSTM` or `nn.GRU` on the whole sequence. If the"
        " state is reset along the way, make one call for each stretch between resets. That works"
        " only if a turn's input does not come from the last turn's output.",
        Effect.ROUNDING,
    ),
    Remedy(
        "select_labelled",
        "Before the last layer{at}, keep only the positions that have a label, as with"
        " `keep = labels != -100`, `hidden[keep]` and `labels[keep]`. Do that after any shift of"
        " the labels, and only in training if evaluation needs all logits.",
        Effect.ROUNDING,
    ),
    Remedy(
        "separate_filter",
        "If the filter{at} is a mean or a Gaussian, apply it along one axis at a time, in"
        " convolutions whose kernels have size 1 on the other axes.",
        Effect.ROUNDING,
    ),
    Remedy(
        "broadcast_instead",
        "Do not repeat the tensor{at}. Give it an axis of size 1, and let the next operation"
        " broadcast it. If a linear layer takes the joined copies, apply each part of its weight to"
        " the small tensor that it belongs to, and add the results.",
        Effect.ROUNDING,
    ),
    Remedy(
        "multiply_matrices",
        "Compute the sums{at} without that tensor: with `torch.cdist` for distances, or with"
        " `torch.einsum` for products.",
        Effect.ROUNDING,
        "`cdist` is less exact for points that nearly coincide.",
    ),
    Remedy(
        "fused_attention",
        "Compute the attention{at} with `F.scaled_dot_product_attention`, unless its weights are"
        " used for something else. `nn.MultiheadAttention` does so with `need_weights=False`, and a"
        " Hugging Face model with `attn_implementation='sdpa'`.",
        Effect.ROUNDING,
    ),
    Remedy(
        "keep_activations",
        "Call the blocks without `checkpoint`, or turn `gradient_checkpointing` off. The job then"
        " needs more memory, perhaps several times as much, so try a few steps first.",
        Effect.NONE,
    ),
    Remedy(
        "call_in_batches",
        "Give the model a batch of a few hundred of the items that the loop{at} goes through, in"
        " place of a few at a time.",
        Effect.ROUNDING,
    ),
    Remedy(
        "freeze_weights",
        "If those weights are meant to stay, call `requires_grad_(False)` on them, as on `{name}`"
        " if none of it is trained. If they are meant to learn, give them to the optimizer.",
        Effect.NONE,
        "Only clipping by the norm of all gradients would then count fewer of them.",
    ),
    Remedy(
        "one_backward",
        "If both losses go into one optimizer step, add them and call `backward` once. If the pass"
        "{at} is for one optimizer only, as a discriminator's is, `detach` what comes from the"
        " other model.",
        Effect.CHANGES,
        "It does if the job uses each loss's gradients apart. Otherwise only the rounding differs.",
    ),
    Remedy(
        "sparse_matrix",
        "Convert that matrix once, before training, with `.to_sparse_csr()`, and multiply by that"
        "{at}. If each row has a single 1, pick rows by their indices instead.",
        Effect.ROUNDING,
    ),
    Remedy(
        "more_samples",
        "Make each batch 8 times as large.",
        Effect.CHANGES,
        "The model makes an eighth as many updates, so tune its learning rate again.",
    ),
    Remedy(
        "whole_batches",
        "The DataLoader{made[DataLoader]} takes a `TensorDataset`'s rows one by one, and stacks"
        " them again. Give it a `BatchSampler` as its `sampler`, and `batch_size=None`, so that it"
        " takes each batch in one call.",
        Effect.ROUNDING,
        code="# `dataset` stands for the loader's data set.\n"
        f"{AT_TOP}\nfrom torch.utils.data import BatchSampler, {{order}}\n"
        f"{argument_of('DataLoader')}\n"
        "sampler=BatchSampler({order}(dataset), {batch_size}, drop_last={drop_last}),\n"
        "batch_size=None,\nshuffle=False,\ndrop_last=False,",
        needs=_stacks_plain_rows,
        fills=_plain_order,
        trial=Trial(
            fits="type(dataset).__name__ in ('TensorDataset', 'Subset')"
            " and sampler is None and collate_fn is None"
            " and (batch_size, drop_last) == (new['sampler'].batch_size, new['sampler'].drop_last)"
            " and bool(shuffle) == (type(new['sampler'].sampler).__name__ == 'RandomSampler')"
        ),
    ),
    Remedy(
        "keep_outputs",
        "If the call{at} sees the same samples in every epoch, make it once for each, and keep"
        " the outputs in memory or on disk.",
        Effect.CHANGES,
        "Augmentation that comes before the call is then the same in every epoch. If there is"
        " none, and that model's weights never change, learning is the same.",
    ),
    Remedy(
        "slice_first",
        "Take that slice of the layer's input{at}, in place of its output.",
        Effect.ROUNDING,
    ),
    Remedy(
        "reuse_output",
        "Keep the output of the call at {first}, and use it{at}.",
        Effect.CHANGES,
        "It does if training uses the later call, and the weights, the input or dropout differ"
        " between the two. `BatchNorm` also updates its statistics less often.",
    ),
    Remedy(
        "no_grad_evaluation",
        "Run the evaluation{at} under `torch.no_grad()`.",
        Effect.NONE,
        code=f"{AT_TOP}\nimport torch\n{IN_PLACE}\nwith torch.no_grad():\n    {{statement}}",
        fills=_statement,
    ),
    Remedy(
        "distributed_sampler",
        "Unless each rank has loaded other samples, give the DataLoader{made[DataLoader]} a"
        " `DistributedSampler`.",
        Effect.CHANGES,
        "An epoch becomes one pass over the data, in place of one for each rank, and so has fewer"
        " updates. A run of a fixed number of steps gets no shorter.",
        code="# `dataset` stands for the loader's data set, and `epoch` for the epoch's number.\n"
        f"{AT_TOP}\nfrom torch.utils.data import DistributedSampler\n{argument_of('DataLoader')}\n"
        "sampler=DistributedSampler(dataset, shuffle={shuffle}),\nshuffle=False,\n"
        "# At the start of each epoch:\n{loader}.sampler.set_epoch(epoch)",
        fills=_loader,
    ),
]
_OF_SETTINGS = [
    Remedy(
        "fused_optimizer",
        "Use the fused form of {call}, which updates each weight in one pass.",
        Effect.ROUNDING,
        code="# Set in the arguments of {call}(...){made[Optimizer]}:\n{arguments}",
        needs=_can_fuse,
        fills=_fused_argument,
        trial=Trial((Section.OPTIMIZER,), values=_fusable_class),
    ),
    Remedy(
        "no_distribution_checks",
        "Turn the checks of `torch.distributions` off. A NaN then no longer raises an error there.",
        Effect.NONE,
        code=f"{BEFORE_LOOP}\nimport torch\n"
        "torch.distributions.Distribution.set_default_validate_args(False)",
        trial=Trial(
            (Section.FORWARD, Section.OTHER),
            values=lambda job: {} if job.runs("torch.distributions.*") else None,
            holds="not torch.distributions.Distribution._validate_args",
        ),
    ),
    replace(
        _SMALL_BUCKETS,
        code=f"{_TRAINER_ARGUMENT}\nddp_bucket_cap_mb={{megabytes}},",
        only_with=_TRAINER,
    ),
    replace(_SMALL_BUCKETS, code="", only_with="*lightning*.strategies.* accelerate.accelerator.*"),
    _SMALL_BUCKETS,
    Remedy(
        "larger_buckets",
        "Put DDP's `bucket_cap_mb` back to its default of 25, so that it sends fewer messages.",
        Effect.ROUNDING,
    ),
    Remedy(
        "local_statistics",
        "Let each rank normalize by its own batch{at}, as `BatchNorm` does and `SyncBatchNorm` does"
        " not.",
        Effect.CHANGES,
        "The statistics come from fewer samples, which matters below about 16 for each rank.",
    ),
    Remedy(
        "module_on_one_node",
        "Keep the ranks that share this module on one machine, so that only gradients cross the"
        " network. Each machine then holds the whole module.",
        Effect.ROUNDING,
    ),
]

PLATFORM = Platform(
    packages="torch",
    remedies=[*_OF_TYPES, *_OF_BACKWARD_OPERATORS, *_OF_WASTED_WORK, *_OF_SETTINGS],
)

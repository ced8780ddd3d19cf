"""PyTorch's FSDP, which gathers each layer's parameters before it runs."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general, rules, torch_remedies
from mlprobe.analyzers.platforms.remedy import AT_TOP, Job, Remedy, argument_of
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Tag
from mlprobe.analyzers.vocabulary import Effect

_FSDP = "torch.distributed.fsdp"
# FSDP2 is `fully_shard`, and FSDP1 is `FullyShardedDataParallel`. They share no arguments.
_SECOND = f"{_FSDP}._fully_shard.* torch.distributed._composable.fsdp.*"
_FIRST = "FullyShardedDataParallel"
_EACH_SHARD = "# Set in the arguments of each fully_shard(...):"


def _wraps_it_itself(job: Job) -> bool:
    """Under these, the job has no call of FSDP to give an argument to."""
    return not job.runs("accelerate.* transformers.trainer.* *lightning*")


def _gathers_twice(job: Job) -> bool:
    """With another strategy, `SHARD_GRAD_OP` is there already, or shards over more ranks."""
    return _wraps_it_itself(job) and job.values(_FIRST, "sharding_strategy") <= {"FULL_SHARD"}


def _reduces_in_float32(job: Job) -> bool:
    """The gradients take the parameters' type, unless they have their own. A new policy would
    lose the job's."""
    has = (job.values(_FIRST, name) for name in ("reduce_dtype", "param_dtype", "comm_hook"))
    return _wraps_it_itself(job) and not any(map(any, has))


PLATFORM = Platform(
    packages=f"{_FSDP} torch.distributed._composable.fsdp",
    frames=[
        rules.steps(f"{_FSDP}.*unshard", kind=FrameKind.MAY_EXCHANGE, tag=Tag.GATHERS_PARAMETERS),
        rules.steps(f"{_FSDP}.*", kind=FrameKind.MAY_EXCHANGE),
    ],
    remedies=[
        Remedy(
            "keep_parameters",
            "If memory allows, keep the parameters after the forward pass, with"
            " `reshard_after_forward=False`.",
            Effect.NONE,
            code=f"{_EACH_SHARD}\nreshard_after_forward=False,",
            only_with=_SECOND,
            needs=_wraps_it_itself,
        ),
        Remedy(
            "keep_parameters",
            "If memory allows, keep the parameters after the forward pass, with the strategy"
            " `SHARD_GRAD_OP`.",
            Effect.NONE,
            code=f"{AT_TOP}\nfrom torch.distributed.fsdp import ShardingStrategy\n"
            f"{argument_of(_FIRST)}\n"
            "sharding_strategy=ShardingStrategy.SHARD_GRAD_OP,",
            needs=_gathers_twice,
        ),
        Remedy(
            "half_gradients",
            "Exchange the gradients in bfloat16, with FSDP's `reduce_dtype`. If you give it a"
            " policy already, set that in yours.",
            Effect.ROUNDING,
            general.BFLOAT16_GRADIENTS,
            code=f"{AT_TOP}\nimport torch\n"
            "from torch.distributed.fsdp import MixedPrecisionPolicy\n"
            f"{_EACH_SHARD}\n"
            "mp_policy=MixedPrecisionPolicy(reduce_dtype=torch.bfloat16),",
            only_with=_SECOND,
            needs=_wraps_it_itself,
            what_if=general.HALF_PRECISION,
        ),
        Remedy(
            "half_gradients",
            "Exchange the gradients in bfloat16, with FSDP's `reduce_dtype`.",
            Effect.ROUNDING,
            general.BFLOAT16_GRADIENTS,
            code=f"{AT_TOP}\nimport torch\nfrom torch.distributed.fsdp import MixedPrecision\n"
            f"{argument_of(_FIRST)}\n"
            "mixed_precision=MixedPrecision(reduce_dtype=torch.bfloat16),",
            needs=_reduces_in_float32,
            what_if=general.HALF_PRECISION,
        ),
        replace(
            general.NO_SYNC,
            does="Call `set_requires_gradient_sync` before every micro-batch, with `True` only for"
            " a step's last. Each rank then holds whole gradients in between.",
            code=f"{torch_remedies.LAST}\n# Before each micro-batch's forward pass:\n"
            "{model}.set_requires_gradient_sync(last)",
            only_with=_SECOND,
        ),
        # FSDP gathers the parameters for every micro-batch, so accumulating would save little.
        general.ACCUMULATE,
    ],
)

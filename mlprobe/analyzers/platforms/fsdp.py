"""PyTorch's FSDP, which gathers each layer's parameters before it runs."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general, rules
from mlprobe.analyzers.platforms.remedy import AT_TOP, Remedy, argument_of
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Tag
from mlprobe.analyzers.vocabulary import Effect

_FSDP = "torch.distributed.fsdp"
# FSDP2 is `fully_shard`, and FSDP1 is `FullyShardedDataParallel`. They share no arguments.
_SECOND = f"{_FSDP}._fully_shard.* torch.distributed._composable.fsdp.*"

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
            code=f"{argument_of('each fully_shard')}\nreshard_after_forward=False,",
            only_with=_SECOND,
        ),
        Remedy(
            "keep_parameters",
            "If memory allows, keep the parameters after the forward pass, with the strategy"
            " `SHARD_GRAD_OP`.",
            Effect.NONE,
            code=f"{AT_TOP}\nfrom torch.distributed.fsdp import ShardingStrategy\n"
            f"{argument_of('FullyShardedDataParallel')}\n"
            "sharding_strategy=ShardingStrategy.SHARD_GRAD_OP,",
        ),
        Remedy(
            "half_gradients",
            "Exchange the gradients in bfloat16, with FSDP's `reduce_dtype`.",
            Effect.ROUNDING,
            general.BFLOAT16_GRADIENTS,
            code=f"{AT_TOP}\nimport torch\n"
            "from torch.distributed.fsdp import MixedPrecisionPolicy\n"
            f"{argument_of('each fully_shard')}\n"
            "mp_policy=MixedPrecisionPolicy(reduce_dtype=torch.bfloat16),",
            only_with=_SECOND,
            what_if=general.HALF_PRECISION,
        ),
        Remedy(
            "half_gradients",
            "Exchange the gradients in bfloat16, with FSDP's `reduce_dtype`.",
            Effect.ROUNDING,
            general.BFLOAT16_GRADIENTS,
            code=f"{AT_TOP}\nimport torch\nfrom torch.distributed.fsdp import MixedPrecision\n"
            f"{argument_of('FullyShardedDataParallel')}\n"
            "mixed_precision=MixedPrecision(reduce_dtype=torch.bfloat16),",
            what_if=general.HALF_PRECISION,
        ),
        replace(
            general.NO_SYNC,
            does="Call `set_requires_gradient_sync` before every micro-batch, with `True` only for"
            " a step's last. Each rank then holds whole gradients in between.",
            code="# Before each micro-batch's forward pass. `last` is true if the optimizer steps"
            " after it:\n{model}.set_requires_gradient_sync(last)",
            only_with=_SECOND,
        ),
        # FSDP gathers the parameters for every micro-batch, so accumulating would save little.
        general.ACCUMULATE,
    ],
)

"""PyTorch's FSDP, which gathers each layer's parameters before it runs."""

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Tag

_FSDP = "torch.distributed.fsdp"

PLATFORM = Platform(
    packages=_FSDP,
    frames=[
        rules.steps(f"{_FSDP}.*unshard", kind=FrameKind.MAY_EXCHANGE, tag=Tag.GATHERS_PARAMETERS),
        rules.steps(f"{_FSDP}.*", kind=FrameKind.MAY_EXCHANGE),
    ],
    fixes={
        "half_gradients": "Exchange in half precision, with FSDP's `MixedPrecisionPolicy("
        "param_dtype=torch.bfloat16)`.",
        "accumulate": "Use larger batches, as FSDP gathers the parameters again for each.",
        "no_sync": "Call `model.set_requires_gradient_sync(False)` for all micro-batches but the"
        " last.",
    },
)

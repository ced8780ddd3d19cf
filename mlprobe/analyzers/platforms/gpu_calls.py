"""The calls in which Python waits for a GPU. Most are C methods, which only their line shows."""

import functools
import re
from enum import Enum, auto

from mlprobe.analyzers.platforms.names import matches


class Transfer(Enum):
    SYNC = auto()  # waits for the GPU, and brings back next to nothing
    TO_HOST = auto()  # waits for it, and brings back a tensor of any size
    TO_DEVICE = auto()


_FRAMES = {
    Transfer.SYNC: "torch.cuda.synchronize torch.cuda.streams.synchronize torch._tensor.__format__"
    " torch.accelerator.synchronize torch._tensor_str.* jax.*.block_until_ready",
    Transfer.TO_HOST: "jax._src.array._value tensorflow.python.framework.ops._numpy",
    Transfer.TO_DEVICE: "jax.*.device_put jax.*.batched_device_put",
}
_LINES = {
    Transfer.TO_HOST: r"\.cpu\(|\.to\(\s*(device\s*=\s*)?['\"]cpu|\.tolist\(\)|\.asnumpy\(",
    Transfer.SYNC: r"\.item\(\)|\.synchronize\(|\.block_until_ready\(|\.nonzero\(|\.asscalar\("
    r"|\bif\b.*\.(any|all|isnan|isinf|isfinite)\(|\bfloat\(\s*\w*loss"
    r"|^\s*(and|or)\b.*\btorch\.(isnan|isinf|isfinite)\(",
    Transfer.TO_DEVICE: r"\.cuda\(|\.to\([^)]*(device|cuda|rank|gpu|\bdev\b|non_blocking)"
    r"|\b(as_)?tensor\(.*device\s*=",
}


@functools.lru_cache(maxsize=1 << 14)
def transfer_of(functions: tuple[str, ...], innermost_line: str) -> Transfer | None:
    """`functions` are the frames beneath the user's last, as `module.function`."""
    for transfer, names in _FRAMES.items():
        if any(matches(names, function) for function in functions):
            return transfer
    code = innermost_line.partition(" #")[0]
    return next((one for one, call in _LINES.items() if re.search(call, code, re.IGNORECASE)), None)

"""JAX. XLA's threads run a step and its collectives, while Python waits for the result."""

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import Kind, Platform, Rule

PLATFORM = Platform(
    packages="jax jaxlib",
    frames=[
        rules.starts("jax._src.distributed.initialize jax._src.xla_bridge.backends"),
        rules.steps("jax.*.block_until_ready jax._src.array._value", kind=Kind.DELEGATES),
        Rule("jax._src.compiler.backend_compile* jax._src.*.pxla.__call__", kind=Kind.DELEGATES),
        rules.collective("jax.experimental.multihost_utils.*"),
        rules.saves("orbax.checkpoint.*.save flax.training.checkpoints.save*"),
    ],
)

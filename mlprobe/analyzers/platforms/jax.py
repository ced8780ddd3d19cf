"""JAX. XLA's threads run a step and its collectives, while Python waits for the result."""

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Rule, Tag
from mlprobe.analyzers.vocabulary import Section

PLATFORM = Platform(
    packages="jax jaxlib optax flax",
    frames=[
        rules.starts("jax._src.distributed.initialize jax._src.xla_bridge.backends"),
        rules.steps("jax.*.block_until_ready jax._src.array._value", kind=FrameKind.DELEGATES),
        Rule(
            "jax._src.compiler.backend_compile* jax._src.*.pxla.__call__", kind=FrameKind.DELEGATES
        ),
        # A large array is quick to wrap, so time here is spent on turning lists into arrays.
        rules.reads("jax._src.numpy.*.array jax._src.numpy.*.asarray", kind=FrameKind.WORK),
        Rule("jax._src.numpy.* jax._src.dispatch.apply_primitive", tag=Tag.DISPATCHES),
        rules.collective("jax.experimental.multihost_utils.*"),
        rules.saves("orbax.checkpoint.*.save flax.training.checkpoints.save*"),
    ],
    sections={
        Section.COMPILATION: "jax._src.compiler.* jax._src.*.pxla.lower_* jax._src.*.pxla.compile"
        " jax._src.interpreters.partial_eval.trace_to_jaxpr* jax._src.pjit._*lower*"
        " jax._src.pjit._infer_params* jax._src.pjit._trace_for_jit",
    },
    fixes={
        "fixed_shapes": "Pad batches to a few fixed shapes, and keep changing values out of"
        " `static_argnums`. Call `jax.jit` once, outside the loop, around the whole step: a new"
        " closure for `jit`, `scan` or `while_loop` is compiled anew.",
        "lighter_calls": "Move them inside the step that `jax.jit` compiles.",
        "fewer_launches": "Put the whole step in one `jax.jit`, or several in a `jax.lax.scan`.",
        "sync_less": "Keep the value{at} as a JAX array, and convert or print it only every 50th"
        " step.",
        "copy_ahead": "Call `jax.device_put` on the next batch before the step for this one.",
        "mixed_precision": "Compute the layers in `jnp.bfloat16`.",
        # On CPUs, XLA widens bfloat16 again before it sends it.
        "half_gradients": "Cast the gradients to `jnp.float16` before `jax.lax.pmean` sums them,"
        " inside `jax.shard_map`.",
        "accumulate": "Use batches 4 times as large, or accumulate them inside one jitted step.",
    },
)

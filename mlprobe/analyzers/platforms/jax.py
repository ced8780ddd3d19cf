"""JAX. XLA's threads run a step and its collectives, while Python waits for the result."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general, rules
from mlprobe.analyzers.platforms.remedy import Remedy
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Rule, Tag
from mlprobe.analyzers.vocabulary import Effect, Section

PLATFORM = Platform(
    packages="jax jaxlib optax flax",
    frames=[
        rules.starts("jax._src.distributed.initialize jax._src.xla_bridge.backends"),
        rules.steps(
            "jax.*.block_until_ready jax._src.array._value",
            kind=FrameKind.DELEGATES,
            tag=Tag.EXCHANGES_IN_STEP,
        ),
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
    remedies=[
        Remedy(
            "compile_once",
            "Call `jax.jit` once, outside the loop, around the whole step{at}. Pass what changes as"
            " arrays of fixed shapes: each new closure, static argument or shape is compiled anew.",
            Effect.ROUNDING,
            "If you pad a batch to a fixed shape, mask the padding out of the loss.",
        ),
        Remedy(
            "compile_step",
            "Move the operations{at} inside the step that `jax.jit` compiles.",
            Effect.ROUNDING,
        ),
        Remedy(
            "fewer_launches",
            "Put the whole step in one `jax.jit`, or several in a `jax.lax.scan`.",
            Effect.CHANGES,
            general.PYTHON_RUNS_ONCE,
        ),
        replace(
            general.SYNC_LESS,
            does="Keep the value{at} as a JAX array, and convert or print it only every 50th step.",
        ),
        replace(
            general.COPY_AHEAD,
            does="Call `jax.device_put` on the next batch before the step for this one.",
        ),
        replace(general.MIXED_PRECISION, does="Compute the layers in `jnp.bfloat16`."),
        # On CPUs, XLA widens bfloat16 again before it sends it.
        Remedy(
            "half_gradients",
            "Cast the gradients to `jnp.float16` before `jax.lax.pmean` sums them, inside"
            " `jax.shard_map`.",
            Effect.CHANGES,
            "Gradients under 6e-8 become 0, and those over 65,504 infinite, unless you scale them.",
            what_if=general.HALF_PRECISION,
        ),
    ],
)

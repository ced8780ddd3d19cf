"""TensorFlow and Keras."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general, rules
from mlprobe.analyzers.platforms.remedy import AT_TOP, Remedy, argument_of
from mlprobe.analyzers.platforms.rules import FrameKind, Period, Platform, Rule, Tag
from mlprobe.analyzers.vocabulary import Effect, Role, Section

_TF = "tensorflow.python"
_COORDINATOR = f"{_TF}.distribute.coordinator.cluster_coordinator"

PLATFORM = Platform(
    packages="tensorflow keras",
    frames=[
        rules.starts(
            f"{_TF}.eager.remote.connect_to_cluster {_TF}.eager.context.ensure_initialized"
            f" {_TF}.training.server_lib.__init__ {_TF}.framework.*.func_graph_from_py_func"
        ),
        # Workers and parameter servers alike sit here, while native threads serve the coordinator.
        Rule(f"{_TF}.training.server_lib.join", kind=FrameKind.DELEGATES, tag=Tag.WORKER_OR_SERVER),
        rules.steps(
            f"{_COORDINATOR}.join {_COORDINATOR}.schedule", kind=FrameKind.JOIN, role=Role.DRIVER
        ),
        rules.reads(
            f"{_TF}.data.*.iterator_ops.__next__ {_TF}.data.*.iterator_ops.get_next*",
            kind=FrameKind.DELEGATES,
            period=Period.STEP,
        ),
        rules.reads(f"{_TF}.data.*.iterator_ops._create_iterator", kind=FrameKind.DELEGATES),
        rules.saves(
            f"{_TF}.checkpoint.*.save {_TF}.checkpoint.*.write {_TF}.saved_model.save.*"
            " keras.*.saving.*.save*"
        ),
        rules.steps(f"{_TF}.eager.execute.quick_execute", kind=FrameKind.DELEGATES),
        Rule(
            f"{_TF}.ops.gen_* {_TF}.framework.ops._numpy {_TF}.client.session._call_tf_sessionrun",
            kind=FrameKind.DELEGATES,
        ),
    ],
    transport_threads="event_engine grpc* tf_grpc* TF_worker_servi* tf_TF_worker* tf_TF_eager*",
    variable_roles={
        ("TF_TASK_TYPE", "ps"): Role.SERVER,
        ("TF_TASK_TYPE", "worker"): Role.WORKER,
        ("TF_TASK_TYPE", "evaluator"): Role.OTHER,
    },
    sections={
        Section.COMPILATION: f"{_TF}.framework.*.func_graph_from_py_func",
        Section.EVALUATION: "keras.*.evaluate",
        Section.BACKWARD: f"{_TF}.eager.backprop.gradient",
        Section.FORWARD: "keras.*.layers.layer.__call__",
        Section.OPTIMIZER: "keras.*.optimizers.*",
    },
    remedies=[
        Remedy(
            "compile_once",
            "Create the `tf.function`{at} once, and pass it tensors in place of Python numbers."
            " If their shapes vary, give it an `input_signature`.",
            Effect.NONE,
        ),
        Remedy(
            "compile_step",
            "Leave out `run_eagerly=True`, so that Keras runs the step as one graph.",
            Effect.ROUNDING,
            code=f"{argument_of('model.compile')}\nrun_eagerly=False,",
            only_with="keras.*.fit",
        ),
        Remedy(
            "compile_step",
            "Put the step in a `tf.function`.",
            Effect.CHANGES,
            "Its Python code then runs only once, so what it draws or counts with Python or NumPy"
            " is frozen. With TensorFlow's operations alone, only the rounding differs.",
        ),
        Remedy(
            "call_model",
            "For a few rows, call `model(x, training=False)`{at} in place of `model.predict(x)`.",
            Effect.ROUNDING,
        ),
        Remedy(
            "fewer_launches",
            "Compile the step with `jit_compile=True`.",
            Effect.ROUNDING,
        ),
        replace(
            general.SYNC_LESS,
            does="Keep the value{at} in a Keras metric, and call `.numpy()` only every 50th step.",
        ),
        replace(
            general.COPY_AHEAD,
            does="End the dataset with `tf.data.experimental.prefetch_to_device`.",
        ),
        replace(
            general.MIXED_PRECISION,
            does="Set Keras's policy to `mixed_bfloat16`.",
            code=f"{AT_TOP}\nimport keras\n"
            "keras.mixed_precision.set_global_policy('mixed_bfloat16')",
            only_with="keras.*",
        ),
    ],
)

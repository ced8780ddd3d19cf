"""TensorFlow and Keras."""

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import FrameKind, Period, Platform, Rule, Tag
from mlprobe.analyzers.vocabulary import Role, Section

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
    fixes={
        "fixed_shapes": "Give `tf.function` an `input_signature`, pass it tensors in place of"
        " Python numbers, and create it once.",
        "compile_step": "Leave out `run_eagerly=True`, or put your own step in a `tf.function`.",
        "lighter_calls": "For a few rows, call `model(x)` in place of `model.predict(x)`. Put"
        " eager steps in a `tf.function`.",
        "fewer_launches": "Use larger batches, or compile with `jit_compile=True` and a higher"
        " `steps_per_execution`.",
        "sync_less": "Keep the value{at} in a Keras metric, and call `.numpy()` only every 50th"
        " step.",
        "copy_ahead": "End the dataset with `tf.data.experimental.prefetch_to_device`.",
        "mixed_precision": 'Call `keras.mixed_precision.set_global_policy("mixed_bfloat16")`.',
    },
)

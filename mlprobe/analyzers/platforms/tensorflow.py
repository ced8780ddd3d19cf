"""TensorFlow and Keras."""

import ast
from dataclasses import replace

from mlprobe.analyzers.platforms import general, rules
from mlprobe.analyzers.platforms.remedy import AT_TOP, IN_PLACE, Job, Remedy, Values, argument_of
from mlprobe.analyzers.platforms.rules import FrameKind, Period, Platform, Rule, Tag
from mlprobe.analyzers.platforms.source_line import statement_in
from mlprobe.analyzers.platforms.trial import Trial
from mlprobe.analyzers.vocabulary import Effect, Role, Section

_TF = "tensorflow.python"
_COORDINATOR = f"{_TF}.distribute.coordinator.cluster_coordinator"
_TENSORBOARD = "keras.*.callbacks.tensorboard.*"


def _predicts_one_batch(_: Job, source: str) -> Values:
    """The user's line, with `predict_on_batch` for each `predict`."""
    if not (statement := statement_in(source)):
        return {}
    for node in ast.walk(statement):
        match node:
            case ast.Call(ast.Attribute(attr="predict") as method, args=[rows, *_rest]):
                method.attr = "predict_on_batch"
                node.args = [rows]
                node.keywords = []
    rewritten = ast.unparse(statement)
    return {"rewritten": rewritten} if ".predict_on_batch(" in rewritten else {}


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
        rules.reads(
            f"{_TF}.data.*.iterator_ops._create_iterator",
            kind=FrameKind.DELEGATES,
            tag=Tag.STARTS_PIPELINE,
        ),
        Rule("keras.*.array_data_adapter.get_tf_dataset", tag=Tag.BUILDS_PIPELINE),
        Rule("keras.*.tensorflow.trainer.function", tag=Tag.CALLS_GRAPH),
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
        Section.LOGGING: _TENSORBOARD,
        Section.BACKWARD: f"{_TF}.eager.backprop.gradient",
        Section.FORWARD: "keras.*.layers.layer.__call__",
        Section.OPTIMIZER: "keras.*.optimizers.*",
    },
    remedies=[
        Remedy(
            "compile_once",
            "Create the `tf.function`{at} once, and pass it tensors in place of Python numbers."
            " If their shapes vary, give it an `input_signature`.",
            Effect.CHANGES,
            general.PYTHON_RUNS_ONCE,
        ),
        Remedy(
            "compile_step",
            "Leave out `run_eagerly=True`, so that Keras runs the step as one graph.",
            Effect.CHANGES,
            general.PYTHON_RUNS_ONCE,
            code=f"{argument_of('model.compile')}\nrun_eagerly=False,",
            only_with="keras.*.fit",
            trial=Trial(),
        ),
        Remedy(
            "compile_step",
            "Put the step in a `tf.function`.",
            Effect.CHANGES,
            general.PYTHON_RUNS_ONCE,
        ),
        Remedy(
            "call_model",
            "For a few rows, call `predict_on_batch`{at} in place of `predict`, which builds a"
            " data pipeline each time.",
            Effect.ROUNDING,
            code=f"{IN_PLACE}\n{{rewritten}}",
            fills=_predicts_one_batch,
        ),
        Remedy(
            "train_on_batch",
            "For one batch, call `train_on_batch`{at} in place of `fit`. For more, call `fit` once"
            " with all of the epochs.",
            Effect.CHANGES,
            "`train_on_batch` makes one update from all the rows that it is given, and runs no"
            " callbacks. If `fit` did the same, learning is the same.",
        ),
        Remedy(
            "test_on_batch",
            "For a few rows, call `test_on_batch`{at} in place of `evaluate`.",
            Effect.NONE,
        ),
        Remedy(
            "longer_epochs",
            "Go through the data ten times in each epoch{at}, with a dataset's `.repeat(10)`, and"
            " run a tenth as many epochs.",
            Effect.CHANGES,
            "Whatever follows the epochs, such as a schedule or early stopping, acts less often.",
        ),
        Remedy(
            "more_steps_per_call",
            "Have Keras run 32 steps in each call of its graph, with `steps_per_execution`.",
            Effect.CHANGES,
            "A callback that acts on batches then acts on every 32nd. Without one, learning is the"
            " same.",
            code=f"{argument_of('model.compile')}\nsteps_per_execution=32,",
        ),
        Remedy(
            "log_less",
            "Have the `TensorBoard` callback write a tenth as often, with its `histogram_freq` and"
            " `update_freq`.",
            Effect.NONE,
            only_with=_TENSORBOARD,
        ),
        Remedy(
            "fewer_launches",
            "Compile the step with `jit_compile=True`.",
            Effect.CHANGES,
            general.PYTHON_RUNS_ONCE,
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

"""TensorFlow and Keras."""

from mlprobe.analyzers.platforms.rules import Kind, Platform, Rule

_TF = "tensorflow.python"

PLATFORM = Platform(
    frames=[
        Rule(
            f"{_TF}.eager.remote.connect_to_cluster {_TF}.eager.context.ensure_initialized"
            f" {_TF}.training.server_lib.__init__"
            f" {_TF}.framework.func_graph.func_graph_from_py_func",
            phase="startup",
        ),
        # Workers and parameter servers alike sit here, while native threads serve the coordinator.
        Rule(f"{_TF}.training.server_lib.join", kind=Kind.DELEGATES, tag="worker_or_server"),
        Rule(
            f"{_TF}.distribute.coordinator.cluster_coordinator.join"
            f" {_TF}.distribute.coordinator.cluster_coordinator.schedule",
            kind=Kind.JOIN,
            phase="step",
            role="driver",
        ),
        Rule(f"{_TF}.data.ops.iterator_ops.__next__", "input", Kind.DELEGATES, "step"),
        Rule(
            f"{_TF}.checkpoint.*.save {_TF}.checkpoint.*.write {_TF}.saved_model.save.*"
            " keras.*.saving.*.save*",
            "checkpoint",
            Kind.FILE,
        ),
        Rule(f"{_TF}.eager.execute.quick_execute", kind=Kind.DELEGATES, phase="step"),
        Rule(
            f"{_TF}.ops.gen_* {_TF}.framework.ops._numpy {_TF}.client.session._call_tf_sessionrun",
            kind=Kind.DELEGATES,
        ),
    ],
    transport_threads="event_engine grpc* tf_grpc* TF_worker_servi* tf_TF_worker* tf_TF_eager*",
    variable_roles={
        ("TF_TASK_TYPE", "ps"): "server",
        ("TF_TASK_TYPE", "worker"): "worker",
        ("TF_TASK_TYPE", "evaluator"): "other",
    },
)

"""MXNet. Its engine runs operators, pushes and pulls on unnamed native threads."""

from mlprobe.analyzers.platforms.rules import Kind, Platform, Rule

PLATFORM = Platform(
    frames=[
        # Servers and the scheduler spend their whole lives inside `import mxnet`.
        Rule(
            "mxnet.kvstore*.kvstore_server.* mxnet.kvstore_server.*",
            "parameter_exchange",
            Kind.DELEGATES,
            phase="",
            role="server",
        ),
        Rule("mxnet.kvstore.base.create mxnet.kvstore*.init", kind=Kind.WAIT, phase="startup"),
        Rule("mxnet.kvstore*._barrier", "parameter_exchange", Kind.COLLECTIVE),
        Rule("mxnet.kvstore*.pu*", "parameter_exchange", Kind.EXCHANGE, "step"),
        Rule("mxnet.gluon.data.dataloader._worker_fn", "input", Kind.WORK, role="loader"),
        Rule("mxnet.io.* mxnet.gluon.data.*", "input", Kind.DELEGATES),
        Rule("mxnet.*.save_checkpoint mxnet.*.save_parameters", "checkpoint", Kind.FILE),
        Rule("mxnet.*.backward mxnet.gluon.trainer.step", kind=Kind.WORK, phase="step"),
        Rule(
            "mxnet.*.asnumpy mxnet.*.wait_to_read mxnet.*.waitall mxnet.*._sync_copyfrom",
            kind=Kind.DELEGATES,
            phase="step",
        ),
    ],
    variable_roles={
        ("DMLC_ROLE", "server"): "server",
        ("DMLC_ROLE", "scheduler"): "other",
    },
)

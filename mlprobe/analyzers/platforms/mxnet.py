"""MXNet. Its engine runs operators, pushes and pulls on unnamed native threads."""

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import FrameKind, Period, Platform
from mlprobe.analyzers.vocabulary import Role, Section

PLATFORM = Platform(
    packages="mxnet",
    frames=[
        # Servers and the scheduler spend their whole lives inside `import mxnet`.
        rules.exchanges(
            "mxnet.*kvstore_server.*", kind=FrameKind.DELEGATES, period=Period.ANY, role=Role.SERVER
        ),
        rules.starts("mxnet.kvstore.base.create mxnet.kvstore*.init", kind=FrameKind.WAIT),
        rules.collective("mxnet.kvstore*._barrier"),
        rules.exchanges("mxnet.kvstore*.pu*", period=Period.STEP),
        rules.reads(
            "mxnet.gluon.data.dataloader._worker_fn", kind=FrameKind.WORK, role=Role.LOADER
        ),
        rules.reads("mxnet.io.* mxnet.gluon.data.*", kind=FrameKind.DELEGATES),
        rules.saves("mxnet.*.save_checkpoint mxnet.*.save_parameters"),
        rules.steps("mxnet.*.backward mxnet.gluon.trainer.step", kind=FrameKind.WORK),
        rules.steps(
            "mxnet.*.asnumpy mxnet.*.wait_to_read mxnet.*.waitall mxnet.*._sync_copyfrom",
            kind=FrameKind.DELEGATES,
        ),
    ],
    variable_roles={("DMLC_ROLE", "server"): Role.SERVER, ("DMLC_ROLE", "scheduler"): Role.OTHER},
    sections={
        Section.BACKWARD: "mxnet.*.backward",
        Section.FORWARD: "mxnet.gluon.block.__call__",
        Section.OPTIMIZER: "mxnet.gluon.trainer.step",
    },
)

"""PyTorch, with DDP."""

from mlprobe.analyzers.platforms import rules, torch_remedies
from mlprobe.analyzers.platforms.rules import FrameKind, Period, Platform, Rule, Tag
from mlprobe.analyzers.vocabulary import Role, Section

_C10D = "torch.distributed.distributed_c10d"
_DDP = "torch.nn.parallel.distributed"
_DATA = "torch.utils.data"

PLATFORM = Platform(
    packages="torch deepspeed",
    frames=[
        Rule("torch.distributed.run.* torch.distributed.launch.*", role=Role.LAUNCHER),
        Rule("torch._inductor.compile_worker.__main__.main", role=Role.OTHER),
        rules.starts(
            f"{_C10D}.init_process_group {_C10D}.new_group {_DDP}.__init__"
            " torch.distributed.rendezvous.* torch.distributed.rpc.init_rpc",
            kind=FrameKind.WAIT,
        ),
        Rule(f"{_C10D}.destroy_process_group", kind=FrameKind.WAIT),
        Rule("torch.fx.traceback.format_stack torch.*.profiler.step", tag=Tag.DEBUGGING),
        Rule("torch.distributed.algorithms.ddp_comm_hooks.*", tag=Tag.COMPRESSES_GRADIENTS),
        Rule("torch.utils._contextlib.decorate_context", tag=Tag.WITHOUT_GRADIENTS),
        rules.serializes(
            f"{_C10D}._object_to_tensor {_C10D}._tensor_to_object torch.storage._load_from_bytes"
            " torch.distributed.rpc.internal.*serialize torch.multiprocessing.reductions.*"
        ),
        rules.shuffles(f"{_C10D}.all_to_all*", kind=FrameKind.COLLECTIVE, period=Period.STEP),
        rules.exchanges(
            f"{_C10D}.send* {_C10D}.recv* {_C10D}.isend {_C10D}.irecv {_C10D}.batch_isend_irecv"
            " torch.distributed.rpc.api.* torch.distributed.pipelining.schedules._wait*",
            period=Period.STEP,
        ),
        # Scripts put barriers around their set-up too, so one does not mark a step.
        rules.collective(f"{_C10D}.*barrier"),
        rules.collective(f"{_DDP}._sync_buffers", period=Period.STEP, tag=Tag.SENDS_BUFFERS),
        rules.collective(
            f"{_C10D}.all_* {_C10D}.reduce* {_C10D}.gather* {_C10D}.scatter* {_C10D}.broadcast*"
            f" {_DDP}._sync_* {_DDP}._distributed_broadcast_coalesced"
            " torch.distributed._functional_collectives.*",
            period=Period.STEP,
        ),
        # DDP's wait for its gradients has the same stack as the backward pass itself.
        rules.steps(
            "torch.autograd.backward torch.autograd.grad torch.autograd.graph._engine_run_backward"
            f" {_DDP}._pre_forward",
            kind=FrameKind.MAY_EXCHANGE,
        ),
        rules.steps("torch.optim.*.step torch.nn.modules.module._call_impl", kind=FrameKind.WORK),
        rules.reads(f"{_DATA}._utils.worker._worker_loop", kind=FrameKind.WORK, role=Role.LOADER),
        rules.reads(
            f"{_DATA}.dataloader.__next__ {_DATA}.dataloader.__iter__",
            kind=FrameKind.WORK,
            period=Period.STEP,
        ),
        rules.reads(f"{_DATA}.dataloader.* {_DATA}._utils.*", kind=FrameKind.WORK),
        rules.saves("torch.distributed.checkpoint.*.*save deepspeed.*.save_checkpoint"),
        rules.saves("torch.serialization.save", tag=Tag.MODEL_FILE),
        rules.reads("torch.serialization.load", tag=Tag.MODEL_FILE),
    ],
    transport_threads="gloo_tcp_loop pt_gloo_runloop pt_tcpstore* NCCL* pt_nccl_* TP_*",
    helper_threads="pt_autograd_* pt_data_pin",
    sections={
        Section.COMPILATION: "torch._dynamo.convert_frame.* torch._inductor.compile_fx.*"
        " torch._functorch.aot_autograd.aot_module* torch.jit._script.script"
        " torch.jit._trace.trace",
        Section.LOGGING: "torch.utils.tensorboard.*",
        Section.BACKWARD: "torch.autograd.backward torch.autograd.grad torch._tensor.backward",
        Section.FORWARD: "torch.nn.modules.module.*_call_impl torch.nn.functional.*"
        " torch.distributions.*",
        Section.OPTIMIZER: "torch.optim.* torch.nn.utils.clip_grad.* torch.*.grad_scaler.step"
        " torch.nn.modules.module.zero_grad",
    },
    remedies=torch_remedies.REMEDIES,
)

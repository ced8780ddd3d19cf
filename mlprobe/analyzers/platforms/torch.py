"""PyTorch, and the trainers built on it."""

from mlprobe.analyzers.platforms.rules import Kind, Platform, Rule

_C10D = "torch.distributed.distributed_c10d"
_DDP = "torch.nn.parallel.distributed"

PLATFORM = Platform(
    frames=[
        Rule("torch.distributed.run.* torch.distributed.launch.*", role="launcher"),
        Rule(
            f"{_C10D}.init_process_group {_C10D}.new_group {_DDP}.__init__"
            " torch.distributed.rendezvous.* torch.distributed.rpc.init_rpc",
            kind=Kind.WAIT,
            phase="startup",
        ),
        Rule(f"{_C10D}.destroy_process_group", kind=Kind.WAIT),
        Rule(
            f"{_C10D}._object_to_tensor {_C10D}._tensor_to_object torch.storage._load_from_bytes"
            " torch.distributed.rpc.internal.*serialize torch.multiprocessing.reductions.*",
            "serialization",
            Kind.CODEC,
        ),
        Rule(f"{_C10D}.all_to_all*", "shuffle", Kind.COLLECTIVE, "step"),
        Rule(
            f"{_C10D}.send* {_C10D}.recv* {_C10D}.isend {_C10D}.irecv {_C10D}.batch_isend_irecv"
            " torch.distributed.rpc.api.* torch.distributed.pipelining.schedules._wait*",
            "parameter_exchange",
            Kind.EXCHANGE,
            "step",
            tag="point_to_point",
        ),
        # Scripts put barriers around their set-up too, so one does not mark a step.
        Rule(f"{_C10D}.*barrier", "parameter_exchange", Kind.COLLECTIVE),
        Rule(
            f"{_C10D}.all_* {_C10D}.reduce* {_C10D}.gather* {_C10D}.scatter* {_C10D}.broadcast*"
            f" {_DDP}._sync_* {_DDP}._distributed_broadcast_coalesced"
            " torch.distributed._functional_collectives.*",
            "parameter_exchange",
            Kind.COLLECTIVE,
            "step",
        ),
        # DDP's wait for its gradients has the same stack as the backward pass itself.
        Rule(
            "torch.autograd.backward torch.autograd.grad torch.autograd.graph._engine_run_backward"
            f" {_DDP}._pre_forward torch.distributed.fsdp.*",
            kind=Kind.MAY_EXCHANGE,
            phase="step",
        ),
        Rule("torch.optim.*.step torch.nn.modules.module._call_impl", kind=Kind.WORK, phase="step"),
        Rule("torch.utils.data._utils.worker._worker_loop", "input", Kind.WORK, role="loader"),
        Rule("torch.utils.data.dataloader.__next__", "input", Kind.WORK, "step"),
        Rule("torch.utils.data.dataloader.* torch.utils.data._utils.*", "input", Kind.WORK),
        Rule(
            "torch.distributed.checkpoint.*.*save safetensors.*.save*"
            " transformers.*._save_checkpoint transformers.*.save_pretrained"
            " transformers.trainer.save_model *lightning*.save_checkpoint"
            " deepspeed.*.save_checkpoint",
            "checkpoint",
            Kind.FILE,
        ),
        Rule("torch.serialization.save", "checkpoint", Kind.FILE, tag="model_file"),
        Rule("torch.serialization.load", "input", Kind.FILE, tag="model_file"),
        Rule("transformers.*.from_pretrained", phase="startup"),
        Rule("datasets.*.__getitem* datasets.*.__iter__", "input", Kind.FILE),
        Rule("torch._inductor.compile_worker.__main__.main", role="other"),
    ],
    transport_threads="gloo_tcp_loop pt_gloo_runloop pt_tcpstore* NCCL* pt_nccl_* TP_*",
    helper_threads="pt_autograd_* pt_data_pin",
)

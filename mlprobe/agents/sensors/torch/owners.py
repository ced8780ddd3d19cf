"""The objects whose settings are read, and which of their attributes. Nothing else is kept."""

from typing import NamedTuple


class Owner(NamedTuple):
    name: str
    base: str  # a class that it inherits from
    mark: str  # an attribute that tells it from other classes of that name
    # Each is an attribute, or a path of attributes and keys. It is named by its last part, or by
    # what precedes an `=`. An object that is no number, flag or text is given by its class.
    # Of entries with one name, the last that exists counts.
    settings: str


OWNERS = (
    Owner(
        "DataLoader",
        "DataLoader",
        "num_workers",
        "batch_size num_workers pin_memory drop_last prefetch_factor persistent_workers dataset"
        " sampler batch_sampler collate_fn sampler_shuffle=sampler.shuffle"
        " sampler=batch_sampler.sampler sampler=batch_sampler.batch_sampler.sampler"
        " sampler_batch_size=batch_sampler.batch_sampler.batch_size"
        " sampler_replicas=sampler.num_replicas sampler_batch_size=batch_sampler.batch_size"
        " collate_padding=collate_fn.padding collate_max_length=collate_fn.max_length",
    ),
    Owner(
        "Optimizer",
        "Optimizer",
        "param_groups",
        "param_groups.0.fused param_groups.0.foreach param_groups.0.capturable"
        " param_groups.0.momentum param_groups.0.weight_decay param_groups.0.amsgrad defaults.lr",
    ),
    Owner(
        "DistributedDataParallel",
        "DistributedDataParallel",
        "find_unused_parameters",
        "find_unused_parameters gradient_as_bucket_view static_graph broadcast_buffers"
        " bucket_bytes_cap comm_hook=_comm_hooks.0.0",
    ),
    Owner(
        "FullyShardedDataParallel",
        "FullyShardedDataParallel",
        "sharding_strategy",
        "sharding_strategy backward_prefetch forward_prefetch limit_all_gathers world_size"
        " use_orig_params=_use_orig_params cpu_offload=cpu_offload.offload_params"
        " mixed_precision.param_dtype mixed_precision.reduce_dtype comm_hook=_comm_hook",
    ),
    Owner("FSDPModule", "FSDPModule", "_modules", ""),
    Owner("GradScaler", "GradScaler", "_enabled", "enabled=_enabled"),
    Owner(
        "TrainingArguments",
        "TrainingArguments",
        "per_device_train_batch_size",
        "per_device_train_batch_size per_device_eval_batch_size gradient_accumulation_steps bf16"
        " fp16 tf32 optim torch_compile gradient_checkpointing dataloader_num_workers"
        " dataloader_pin_memory dataloader_persistent_workers dataloader_prefetch_factor"
        " group_by_length train_sampling_strategy logging_strategy logging_steps eval_strategy"
        " eval_steps save_strategy save_steps max_steps num_train_epochs max_grad_norm use_cpu"
        " ddp_find_unused_parameters ddp_bucket_cap_mb skip_memory_metrics",
    ),
    Owner("HfArgumentParser", "HfArgumentParser", "dataclass_types", ""),
    Owner(
        "Accelerator",
        "Accelerator",
        "gradient_state",
        "mixed_precision=state._mixed_precision"
        " gradient_accumulation_steps=gradient_state.plugin_kwargs.num_steps",
    ),
    Owner(
        "LightningTrainer",
        "Trainer",
        "fit_loop",
        "accumulate_grad_batches log_every_n_steps val_check_interval check_val_every_n_epoch"
        " num_sanity_val_steps gradient_clip_val fit_loop.max_epochs fit_loop.epoch_loop.max_steps"
        " precision=_accelerator_connector._precision_flag"
        " strategy=_accelerator_connector.strategy detect_anomaly=_detect_anomaly profiler",
    ),
)

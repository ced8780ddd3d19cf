"""The settings of Hugging Face's Trainer."""

from mlprobe.analyzers.platforms.rules import Platform

PLATFORM = Platform(
    packages="transformers.trainer",
    micro_batch_loops="transformers.trainer.*:i,inputs",
    fixes={
        "half_gradients": "Send gradients in half precision: set the accelerator's `ddp_handler` to"
        " `DistributedDataParallelKwargs(comm_hook=DDPCommunicationHookType.FP16)`.",
        "accumulate": "Multiply `gradient_accumulation_steps` by 4.",
        "more_loaders": "Raise `dataloader_num_workers` to {count}.",
        "persistent_loaders": "Set `dataloader_persistent_workers=True`.",
        "prepare_once": "Prepare the data once{at}: use `dataset.map(..., batched=True)` before"
        " training, in place of a transform or a collator that does it for every batch.",
        "evaluate_less": "Double `eval_steps`, or evaluate on half of the set.",
        "save_less": "Multiply `save_steps` by 4.",
    },
)

"""The settings of Hugging Face's Trainer."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general, torch_remedies
from mlprobe.analyzers.platforms.remedy import argument_of
from mlprobe.analyzers.platforms.rules import Platform

BEFORE_TRAIN = "# Before trainer.train():"

PLATFORM = Platform(
    packages="transformers.trainer",
    micro_batch_loops="transformers.trainer.*:i,inputs",
    remedies=[
        # A new `ddp_handler` would lose the Trainer's own, with `find_unused_parameters`.
        replace(
            torch_remedies.HALF_GRADIENTS,
            code=f"{BEFORE_TRAIN}\n"
            "from transformers import TrainerCallback\n"
            f"{torch_remedies.BFLOAT16_HOOK}\n"
            "class HalfGradients(TrainerCallback):\n"
            "    def on_train_begin(self, *_, **__):\n"
            "        trainer.model_wrapped.register_comm_hook(None, send_bfloat16)\n"
            "trainer.add_callback(HalfGradients())",
            only_with="torch.nn.parallel.distributed.*",
        ),
        replace(general.ACCUMULATE, does="Multiply `gradient_accumulation_steps` by 4."),
        replace(
            torch_remedies.MORE_LOADERS,
            does="Raise `dataloader_num_workers` to {count}.",
            code=f"{argument_of('TrainingArguments')}\ndataloader_num_workers={{count}},",
        ),
        replace(
            torch_remedies.PERSISTENT_LOADERS,
            does="Set `dataloader_persistent_workers=True`.",
            code=f"{argument_of('TrainingArguments')}\ndataloader_persistent_workers=True,",
        ),
        replace(
            general.MIXED_PRECISION,
            does="Give the Trainer's arguments `bf16=True`.",
            code=f"{argument_of('TrainingArguments')}\nbf16=True,",
        ),
        replace(
            general.PREPARE_ONCE,
            does="Do the work{at} once, before training, with `dataset.map(..., batched=True)`.",
        ),
        # With `load_best_model_at_end`, `save_steps` must stay a multiple of `eval_steps`.
        replace(
            general.EVALUATE_LESS,
            does="Double `eval_steps`, and `save_steps` with it.",
            code=f"{BEFORE_TRAIN}\ntrainer.args.eval_steps *= 2\ntrainer.args.save_steps *= 2",
        ),
        replace(
            general.SAVE_LESS,
            does="Multiply `save_steps` by 4.",
            code=f"{BEFORE_TRAIN}\ntrainer.args.save_steps *= 4",
        ),
    ],
)

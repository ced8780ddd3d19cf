"""PyTorch Lightning and Fabric."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general, rules, torch_remedies
from mlprobe.analyzers.platforms.remedy import Remedy, argument_of
from mlprobe.analyzers.platforms.rules import Platform
from mlprobe.analyzers.vocabulary import Effect, Section

# Fabric has none of the Trainer's settings.
_TRAINER = "*lightning*.trainer.trainer.*"
BEFORE_FIT = "# Before trainer.fit(...):"

PLATFORM = Platform(
    packages="lightning pytorch_lightning lightning_fabric",
    frames=[
        rules.starts("*lightning*.setup_environment *lightning*._run_sanity_check"),
        rules.saves("*lightning*.save_checkpoint"),
    ],
    sections={
        Section.EVALUATION: "*lightning*.loops.evaluation_loop.*",
        Section.LOGGING: "*lightning*.loggers.* *lightning*.logger_connector.*"
        " *lightning*.progress.*",
        Section.DATA: "*lightning*.loops.fetchers.*",
        Section.FORWARD: "*lightning*.strategies.*.training_step",
    },
    remedies=[
        # Lightning registers `ddp_comm_hook` only on CUDA, so a callback has to.
        replace(
            torch_remedies.HALF_GRADIENTS,
            code=f"{BEFORE_FIT}\n"
            "from {lightning} import Callback\n"
            f"{torch_remedies.BFLOAT16_HOOK}\n"
            "class HalfGradients(Callback):\n"
            "    def on_train_start(self, trainer, module):\n"
            "        trainer.strategy.model.register_comm_hook(None, send_bfloat16)\n"
            "trainer.callbacks.append(HalfGradients())",
            only_with=_TRAINER,
        ),
        replace(
            general.MIXED_PRECISION,
            does='Give the Trainer `precision="bf16-mixed"`.',
            code=f"{argument_of('Trainer')}\nprecision='bf16-mixed',",
            only_with=_TRAINER,
        ),
        replace(
            general.MIXED_PRECISION,
            does='Give Fabric `precision="bf16-mixed"`.',
            code=f"{argument_of('Fabric')}\nprecision='bf16-mixed',",
        ),
        replace(
            general.ACCUMULATE,
            does="Multiply the Trainer's `accumulate_grad_batches` by 4.",
            code=f"{BEFORE_FIT}\ntrainer.accumulate_grad_batches *= 4",
            only_with=_TRAINER,
        ),
        # A whole number is in batches, and a fraction is of an epoch. So 1.0 cannot be doubled.
        replace(
            general.EVALUATE_LESS,
            does="Validate half as often.",
            code=f"{BEFORE_FIT}\n"
            "interval = trainer.val_check_interval\n"
            "if isinstance(interval, float) and interval > 0.5:\n"
            "    trainer.check_val_every_n_epoch *= 2\n"
            "else:\n"
            "    trainer.val_check_interval *= 2",
            only_with=_TRAINER,
        ),
        replace(
            general.SAVE_LESS,
            does="Give `ModelCheckpoint` 4 times its `every_n_epochs`, which is 1 by default, or 4"
            " times its `every_n_train_steps` if you set that.",
            code="",
            only_with="*lightning*.model_checkpoint.*",
        ),
        Remedy(
            "no_anomaly_detection",
            "Leave the Trainer's `detect_anomaly` off.",
            Effect.NONE,
            code=f"{argument_of('Trainer')}\ndetect_anomaly=False,",
            only_with=_TRAINER,
        ),
    ],
)

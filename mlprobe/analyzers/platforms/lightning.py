"""PyTorch Lightning and Fabric."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general, rules, torch_remedies
from mlprobe.analyzers.platforms.remedy import AT_TOP, BEFORE_LOOP, Job, Remedy, Values, argument_of
from mlprobe.analyzers.platforms.rules import Platform
from mlprobe.analyzers.platforms.trial import Trial
from mlprobe.analyzers.vocabulary import Effect, Section

# Fabric has none of the Trainer's settings.
_TRAINER = "*lightning*.trainer.trainer.*"
_FABRIC = "*lightning*.fabric.wrappers.* lightning_fabric.wrappers.*"
_OWNER = "LightningTrainer"
_ARGUMENT = argument_of("Trainer", _OWNER)
_BEFORE_FIT = "# Before {trainer}.fit(...):"


def _once_wrapped(name: str, statement: str, setup: str = "") -> str:
    """The Trainer makes DDP's wrapper only inside `fit`."""
    return (
        f"{_BEFORE_FIT}\nfrom {{lightning}} import Callback\n{setup}"
        f"class {name}(Callback):\n"
        "    def on_train_start(self, trainer, module):\n"
        f"        trainer.strategy.model.{statement}\n"
        f"{{trainer}}.callbacks.append({name}())"
    )


def _has_ddp_without_hook(job: Job) -> object:
    return job.runs(torch_remedies.DDP) and torch_remedies.HALF_GRADIENTS.needs(job)


def _package(job: Job, _: str) -> Values:
    is_old_name = job.runs("pytorch_lightning.*")
    return {"lightning": "pytorch_lightning" if is_old_name else "lightning.pytorch"}


def _fitted_module(job: Job, _: str) -> Values:
    fits = job.find(r"\.fit\((?:model=)?([\w.]+)[,)]")
    return {"module": fits[1][1]} if fits else {}


def _compiles(arguments: str) -> str:
    """`module.compile()` would miss `training_step`, which Lightning calls."""
    return f"{AT_TOP}\nimport torch\n{_BEFORE_FIT}\n{{module}} = torch.compile({arguments})"


def _more_accumulation(job: Job, _: str) -> Values:
    had = job.value(_OWNER, "accumulate_grad_batches")
    return {"batches": 4 * had} if isinstance(had, int) else {}


def _fewer_validations(job: Job, _: str) -> Values:
    """A whole interval is in batches, and a fraction is of an epoch. So 1.0 cannot be doubled."""
    interval = job.value(_OWNER, "val_check_interval")
    epochs = job.value(_OWNER, "check_val_every_n_epoch")
    changes: dict[str, object]
    if isinstance(interval, int) and epochs in (None, 1):
        # Unless batches are counted across epochs, an interval longer than one is refused.
        changes = {"val_check_interval": 2 * interval, "check_val_every_n_epoch": None}
    elif isinstance(interval, float) and interval <= 0.5:
        changes = {"val_check_interval": 2 * interval}
    elif interval and isinstance(epochs, int):
        changes = {"check_val_every_n_epoch": 2 * epochs}
    else:
        return {"how": ""}
    named = " and ".join(f"`{name}={value}`" for name, value in changes.items())
    return {
        "how": f", with {named}",
        "arguments": "\n".join(f"{name}={value}," for name, value in changes.items()),
    }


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
            code=_once_wrapped(
                "HalfGradients",
                "register_comm_hook(None, send_bfloat16)",
                setup=f"{torch_remedies.BFLOAT16_HOOK}\n",
            ),
            only_with=_TRAINER,
            needs=_has_ddp_without_hook,
            fills=_package,
        ),
        replace(
            torch_remedies.NO_BUFFER_BROADCAST,
            code=_once_wrapped("OwnBuffers", "broadcast_buffers = False"),
            only_with=_TRAINER,
            fills=_package,
        ),
        # Fabric's module hands what it lacks to the model inside DDP, and not to DDP.
        replace(
            torch_remedies.HALF_GRADIENTS,
            code=f"{BEFORE_LOOP}\n{torch_remedies.BFLOAT16_HOOK}\n"
            "{model}._forward_module.register_comm_hook(None, send_bfloat16)",
            only_with=_FABRIC,
            needs=_has_ddp_without_hook,
            fills=None,
        ),
        replace(
            torch_remedies.NO_BUFFER_BROADCAST,
            code=f"{BEFORE_LOOP}\n{{model}}._forward_module.broadcast_buffers = False",
            only_with=_FABRIC,
            fills=None,
        ),
        replace(general.ACCUMULATE, only_with=_FABRIC),
        replace(
            general.NO_SYNC,
            does="Run every micro-batch but a step's last inside Fabric's `no_backward_sync`.",
            code=f"{torch_remedies.LAST}\n# `fabric` stands for your Fabric.\n"
            f"{torch_remedies.AROUND_PASSES}\n"
            "with fabric.no_backward_sync({model}, enabled=not last):",
            only_with=_FABRIC,
        ),
        replace(
            torch_remedies.MIXED_PRECISION,
            does='Give the Trainer `precision="bf16-mixed"`.',
            code=f"{_ARGUMENT}\nprecision='bf16-mixed',",
            only_with=_TRAINER,
        ),
        replace(
            torch_remedies.MIXED_PRECISION,
            does='Give Fabric `precision="bf16-mixed"`.',
            code=f"{argument_of('Fabric')}\nprecision='bf16-mixed',",
            only_with=_FABRIC,
        ),
        replace(
            torch_remedies.COMPILE_STEP,
            code=_compiles("{module}"),
            only_with=_TRAINER,
            fills=_fitted_module,
        ),
        replace(
            torch_remedies.FEWER_LAUNCHES,
            code=_compiles("{module}, mode='reduce-overhead'"),
            only_with=_TRAINER,
            fills=_fitted_module,
        ),
        # With manual optimization, the Trainer refuses `accumulate_grad_batches`.
        replace(general.ACCUMULATE, only_with="*lightning*.loops.optimization.manual.*"),
        replace(
            general.ACCUMULATE,
            does="Multiply the Trainer's `accumulate_grad_batches` by 4. If you set `max_steps`,"
            " divide it by 4.",
            code=f"{_ARGUMENT}\naccumulate_grad_batches={{batches}},",
            only_with=_TRAINER,
            fills=_more_accumulation,
        ),
        replace(
            general.EVALUATE_LESS,
            does="Validate half as often{how}.",
            code=f"{_ARGUMENT}\n{{arguments}}",
            only_with=_TRAINER,
            fills=_fewer_validations,
        ),
        replace(
            general.SAVE_LESS,
            does="Give `ModelCheckpoint` 4 times its `every_n_epochs`, which is 1 by default, or 4"
            " times its `every_n_train_steps` if you set that.",
            effect=Effect.CHANGES,
            learning="If it has a `monitor`, the best model is chosen from fewer checkpoints."
            " Without one, learning is the same.",
            code="",
            only_with="*lightning*.model_checkpoint.*",
        ),
        Remedy(
            "no_anomaly_detection",
            "Leave the Trainer's `detect_anomaly` off.",
            Effect.NONE,
            code=f"{_ARGUMENT}\ndetect_anomaly=False,",
            only_with=_TRAINER,
            sets=(_OWNER, "detect_anomaly", "False"),
            trial=Trial(),
        ),
    ],
)

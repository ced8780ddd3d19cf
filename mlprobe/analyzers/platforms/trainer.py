"""The settings of Hugging Face's Trainer."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general, torch_remedies
from mlprobe.analyzers.platforms.remedy import Job, Remedy, Values, argument_of
from mlprobe.analyzers.platforms.rules import Platform
from mlprobe.analyzers.vocabulary import Effect

_OWNER = "TrainingArguments"
_ARGUMENT = argument_of(_OWNER)


def _once_wrapped(name: str, statement: str, setup: str = "") -> str:
    """The Trainer makes DDP's wrapper only inside `train`."""
    return (
        f"# Before {{trainer}}.train():\nfrom transformers import TrainerCallback\n{setup}"
        f"class {name}(TrainerCallback):\n"
        "    def on_train_begin(self, *_, **__):\n"
        f"        {{trainer}}.model_wrapped.{statement}\n"
        f"{{trainer}}.add_callback({name}())"
    )


def _longer_interval(job: Job, of: str, factor: int) -> float | None:
    """Below 1 an interval is a part of the whole run, and from 1 on it is in steps."""
    steps = job.value(_OWNER, f"{of}_steps")
    if job.value(_OWNER, f"{of}_strategy") != "steps" or not isinstance(steps, int | float):
        return None
    if steps >= 1:
        return int(steps) * factor
    return steps * factor if steps * factor < 1 else None


def _fewer_evaluations(job: Job, _: str) -> Values:
    """With `load_best_model_at_end`, `save_steps` must stay a multiple of `eval_steps`."""
    evaluating = _longer_interval(job, "eval", 2)
    if not evaluating:
        return {"how": general.EVALUATE_LESS.does}
    changes = {"eval_steps": evaluating}
    is_tied = job.values(_OWNER, "load_best_model_at_end") != {False}
    if is_tied and job.value(_OWNER, "save_strategy") == "steps":
        if not (saving := _longer_interval(job, "save", 2)):
            return {"how": general.EVALUATE_LESS.does}
        changes["save_steps"] = saving
    named = " and ".join(f"`{name}={value}`" for name, value in changes.items())
    return {
        "how": f"Evaluate half as often, with {named}.",
        "arguments": "\n".join(f"{name}={value}," for name, value in changes.items()),
    }


def _fewer_saves(job: Job, _: str) -> Values:
    if saving := _longer_interval(job, "save", 4):
        return {"how": f", with `save_steps={saving}`", "steps": saving}
    return {"how": ""}


def _more_accumulation(job: Job, _: str) -> Values:
    had = job.value(_OWNER, "gradient_accumulation_steps")
    return {"batches": 4 * had} if isinstance(had, int) else {}


_MORE_LOADERS = [
    replace(
        form,
        does="Raise `dataloader_num_workers` to {count}.",
        code=f"{_ARGUMENT}\ndataloader_num_workers={{count}},",
        sets=(_OWNER, "dataloader_num_workers", "{count}"),
    )
    for form in (torch_remedies.MORE_LOADERS, torch_remedies.FIRST_LOADERS)
]

PLATFORM = Platform(
    packages="transformers.trainer",
    micro_batch_loops="transformers.trainer.*:i,inputs",
    remedies=[
        # A new `ddp_handler` would lose the Trainer's own, with `find_unused_parameters`.
        replace(
            torch_remedies.HALF_GRADIENTS,
            code=_once_wrapped(
                "HalfGradients",
                "register_comm_hook(None, send_bfloat16)",
                setup=f"{torch_remedies.BFLOAT16_HOOK}\n",
            ),
        ),
        replace(
            torch_remedies.NO_BUFFER_BROADCAST,
            code=_once_wrapped("OwnBuffers", "broadcast_buffers = False"),
        ),
        replace(
            general.ACCUMULATE,
            does="Multiply `gradient_accumulation_steps` by 4. If you set `max_steps`, divide it by"
            " 4.",
            code=f"{_ARGUMENT}\ngradient_accumulation_steps={{batches}},",
            fills=_more_accumulation,
        ),
        *_MORE_LOADERS,
        replace(
            torch_remedies.PERSISTENT_LOADERS,
            does="Set `dataloader_persistent_workers=True`.",
            code=f"{_ARGUMENT}\ndataloader_persistent_workers=True,",
            sets=(_OWNER, "dataloader_persistent_workers", "True"),
        ),
        replace(
            general.COPY_AHEAD,
            does="Have the Trainer pin its batches, and copy them without waiting.",
            code=f"{_ARGUMENT}\ndataloader_pin_memory=True,\n"
            "accelerator_config={{'non_blocking': True}},",
            sets=(_OWNER, "dataloader_pin_memory", "True"),
        ),
        replace(
            torch_remedies.MIXED_PRECISION,
            does="Give the Trainer's arguments `bf16=True`.",
            code=f"{_ARGUMENT}\nbf16=True,",
        ),
        replace(torch_remedies.COMPILE_STEP, code=f"{_ARGUMENT}\ntorch_compile=True,"),
        replace(
            torch_remedies.FEWER_LAUNCHES,
            code=f"{_ARGUMENT}\ntorch_compile_mode='reduce-overhead',",
        ),
        Remedy(
            "fuse_scaled_step",
            'Give the Trainer\'s arguments `optim="adamw_torch_fused"`, if it uses AdamW.',
            Effect.ROUNDING,
        ),
        Remedy(
            "no_nan_filter",
            "Give the Trainer's arguments `logging_nan_inf_filter=False`, so that it does not read"
            " each step's loss back. A loss that is not finite then shows in the log.",
            Effect.NONE,
        ),
        replace(
            general.PREPARE_ONCE,
            does="Do the work{at} once, before training, with `dataset.map(..., batched=True)`.",
        ),
        replace(
            general.EVALUATE_LESS,
            does="{how}",
            code=f"{_ARGUMENT}\n{{arguments}}",
            fills=_fewer_evaluations,
        ),
        replace(
            general.SAVE_LESS,
            does="Save a quarter as often{how}. A crash then loses more work.",
            effect=Effect.CHANGES,
            learning="With `load_best_model_at_end`, the best is chosen from fewer checkpoints."
            " Without it, learning is the same.",
            code=f"{_ARGUMENT}\nsave_steps={{steps}},",
            fills=_fewer_saves,
        ),
    ],
)

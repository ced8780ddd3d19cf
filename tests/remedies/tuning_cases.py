"""The cases for the remedies of what is found inside a step."""

from tests.remedies import scripts as jobs
from tests.remedies.case import Case, Script

OPERATORS = Script("operators.py", jobs.TORCH, 1, "net")
PADDED = jobs.TRAINER._replace(file="padded_trainer.py")
DDP_LOADER = jobs.DDP._replace(file="ddp_loader.py", variables={"DataLoader": "batches"})
UNFUSED = {"Optimizer": {"fused": None}, "torch": {"version": "2.4.0"}}


def stops(what):
    return lambda old, new: old.seen[what] > 0 and new.seen[what] == 0


def starts(what):
    return lambda old, new: old.seen[what] == 0 and new.seen[what] > 0


CASES = [
    Case(
        "fused_optimizer",
        OPERATORS,
        starts("aten::_fused_adam_"),
        values={"call": "Adam"},
        settings=UNFUSED,
    ),
    Case("no_distribution_checks", OPERATORS, stops("aten::_is_all_true")),
    Case(
        "channels_last",
        OPERATORS,
        starts("channels last"),
        settings={"torch": {"channels_last": False}},
    ),
    Case(
        "sparse_embedding",
        OPERATORS,
        lambda old, new: new.sparse and not old.sparse,
        values={"name": ""},
        settings={"Optimizer": {"class": "SGD", "momentum": 0}},
    ),
    Case(
        "index_select",
        OPERATORS,
        stops("IndexBackward0"),
        "self.offsets[groups]",
        {"rewritten": "extra = self.offsets.index_select(0, groups) + self.table(rows)"},
    ),
    Case(
        "unbind_once",
        OPERATORS,
        stops("SelectBackward0"),
        "images[:, channel]",
        {
            "unbinding": "images_slices = images.unbind(1)",
            "rewritten": "extra = extra + images_slices[channel].flatten(1)",
        },
    ),
    Case("no_grad_evaluation", OPERATORS, stops("evaluated with gradients"), "with gradients"),
    Case("malloc_thresholds", OPERATORS, lambda _, new: new.most_mappings == "0"),
    Case("pad_less", PADDED, lambda old, new: new.seen["width", 3] == old.seen["width", 6] > 0),
    Case(
        "larger_micro_batch",
        PADDED,
        lambda old, new: old.steps == new.steps and new.seen["width", 6] == new.steps,
        values={"had": 2, "factor": 2, "passes": 1, "batch_size": 16},
    ),
    Case(
        "full_precision_cpu",
        PADDED,
        stops("torch.bfloat16"),
        values={"dtype": "bfloat16"},
        settings={"TrainingArguments": {"bf16": True}},
        given="# Set in the arguments of TrainingArguments(...):\nbf16=True,",
    ),
    Case(
        "whole_batches",
        jobs.LOOP._replace(file="rows_in_memory.py"),
        lambda old, new: old.seen["look-ups"] == 16 * new.seen["look-ups"],
        settings={"DataLoader": {"sampler": "RandomSampler", "batch_size": 16, "drop_last": False}},
    ),
    Case(
        "distributed_sampler",
        DDP_LOADER,
        lambda old, new: old.seen["steps"] == 2 * new.seen["steps"],
        settings={"DataLoader": {"sampler": "RandomSampler"}},
    ),
    Case(
        "small_buckets",
        DDP_LOADER,
        lambda old, new: old.bucket_bytes > new.bucket_bytes == 1 << 20,
        values={"megabytes": 1},
    ),
    Case(
        "small_buckets",
        PADDED._replace(ranks=2),
        lambda old, new: old.bucket_bytes > new.bucket_bytes == 1 << 20,
        values={"megabytes": 1},
    ),
]

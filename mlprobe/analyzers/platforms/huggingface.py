"""Hugging Face's Transformers, Accelerate and Datasets."""

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import Platform, Rule
from mlprobe.analyzers.vocabulary import Role, Section

PLATFORM = Platform(
    packages="transformers accelerate datasets",
    frames=[
        Rule("accelerate.commands.launch.*", role=Role.LAUNCHER),
        rules.starts("transformers.*.from_pretrained"),
        rules.saves(
            "safetensors.*.save* transformers.*._save_checkpoint transformers.*.save_pretrained"
            " transformers.trainer.save_model accelerate.accelerator.save_state"
        ),
        rules.reads("datasets.*.__getitem* datasets.*.__iter__"),
    ],
    sections={
        Section.EVALUATION: "transformers.trainer*.evaluate transformers.trainer*.predict",
        Section.LOGGING: "transformers.trainer.log",
        Section.DATA: "accelerate.data_loader.* transformers.data.data_collator.*",
        Section.FORWARD: "transformers.trainer.compute_loss",
    },
)

"""Hugging Face's Trainer, Accelerate and Datasets."""

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import Platform, Rule
from mlprobe.analyzers.vocabulary import Role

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
)

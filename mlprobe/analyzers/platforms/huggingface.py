"""Hugging Face's Transformers, Accelerate and Datasets."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general, rules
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
    remedies=[
        replace(
            general.READ_ON_EACH_RANK,
            does="Accelerate reads every batch on rank 0 and sends it to the others. Set"
            " `dispatch_batches=False` in its `DataLoaderConfiguration`, or in the Trainer's"
            " `accelerator_config`. Each rank then reads the whole stream, and keeps its part.",
            learning="Every rank must be able to read the data, and get it in the same order."
            " Otherwise samples repeat or are lost.",
            only_with="accelerate.data_loader.__iter__",
        )
    ],
)

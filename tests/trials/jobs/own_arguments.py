"""Prints two settings of its own kind of `TrainingArguments`, which it parses if it has flags."""

import sys
from dataclasses import dataclass

import torch
from transformers import HfArgumentParser, TrainingArguments


@dataclass
class Arguments(TrainingArguments):
    width: int = 256

    def __post_init__(self):
        super().__post_init__()


if sys.argv[1:]:
    parser = HfArgumentParser(Arguments)
    (arguments,) = parser.parse_args_into_dataclasses()
else:
    arguments = Arguments("out", dataloader_num_workers=1)
print("settings", arguments.dataloader_num_workers, arguments.dataloader_persistent_workers)
sys.stdout.flush()
net = torch.nn.Linear(arguments.width, arguments.width)
while True:
    net(torch.ones(arguments.width, arguments.width)).mean().backward()

"""Hugging Face's Trainer on a small DistilBERT, with evaluation and checkpoints.

It tokenizes each batch as it is read. --pretok tokenizes once.
"""

import argparse
import collections
import os
import random
import string
import tempfile
import time

import own_clock
import transformers
from datasets import Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--every", type=int, default=15)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--pretok", action="store_true")
args = parser.parse_args()

rng = random.Random(0)
words = sorted({"".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(30_000)})
tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
tokenizer = transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
texts = [" ".join(rng.choices(words, k=1500)) for _ in range(64)]
labels = [index % 2 for index in range(64)]
spent = collections.Counter()


def encode(batch):
    start = time.perf_counter()
    out = tokenizer(batch["text"], truncation=True, max_length=64)  # timed: tokenize
    spent["tokenize"] += time.perf_counter() - start
    return {"input_ids": out["input_ids"], "labels": batch["label"]}


def dataset(repeats):
    rows = {"text": texts, "label": labels}
    columns = encode(rows) if args.pretok else rows
    repeated = Dataset.from_dict({name: column * repeats for name, column in columns.items()})
    return repeated if args.pretok else repeated.with_transform(encode)


class Clock(transformers.TrainerCallback):
    def on_train_begin(self, *_, **__):
        spent.clear()
        self.started_at = time.time()

    def on_step_end(self, *_, **__):
        self.stepped = time.perf_counter()

    def on_evaluate(self, *_, **__):
        spent["evaluation"] += time.perf_counter() - self.stepped

    def on_train_end(self, *_, **__):
        own_clock.note(
            self.started_at,
            role="worker",
            steps=args.steps,
            lines={"tokenize": spent["tokenize"]},
            sections={"evaluation": spent["evaluation"]},
        )


config = transformers.DistilBertConfig(dim=128, hidden_dim=512, n_layers=2, n_heads=2)
settings = transformers.TrainingArguments(
    os.path.join(tempfile.gettempdir(), "hf_trainer"),
    max_steps=args.steps,
    per_device_train_batch_size=16,
    per_device_eval_batch_size=16,
    eval_strategy="steps",
    eval_steps=args.every,
    save_steps=args.every,
    use_cpu=True,
    dataloader_num_workers=args.workers,
    ddp_backend="gloo" if "RANK" in os.environ else None,
    ddp_find_unused_parameters=False,
    report_to=[],
    disable_tqdm=True,
    remove_unused_columns=False,
    logging_steps=1000,
)
trainer = transformers.Trainer(
    model=transformers.DistilBertForSequenceClassification(config),
    args=settings,
    train_dataset=dataset(32),
    eval_dataset=dataset(8),
    data_collator=transformers.DataCollatorWithPadding(tokenizer),
    callbacks=[Clock()],
)
trainer.train()

"""Hugging Face's Trainer, on sequences that are padded to twice the longest."""

import task
import torch
from transformers import Trainer, TrainingArguments


class Pooled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = task.Network()

    def forward(self, tokens, attention_mask, labels):
        task.seen["width", tokens.shape[1]] += 1
        x = (tokens * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)
        output = self.net(x)
        task.seen[str(output.dtype)] += 1
        return {"loss": torch.nn.functional.mse_loss(output.float(), labels)}


rows = [
    {"tokens": x.expand(6, -1), "attention_mask": torch.arange(6) < 3, "labels": y}
    for x, y in zip(task.X, task.Y, strict=True)
]
model = Pooled()
arguments = TrainingArguments(
    "out",
    use_cpu=True,
    num_train_epochs=8,
    per_device_train_batch_size=8,
    gradient_accumulation_steps=2,
    optim="sgd",
    learning_rate=0.1,
    save_strategy="no",
    dataloader_pin_memory=False,
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=rows)
# <Before trainer.train()>
trainer.train()
result = task.outcome(
    model.net.parameters(),
    steps=trainer.state.global_step,
    bucket_bytes=getattr(trainer.model_wrapped, "bucket_bytes_cap", None),
)

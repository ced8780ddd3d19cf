"""Hugging Face's Trainer, with a parameter that is never used."""

import task
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = task.Network()
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x, y, reader):
        output = self.net(x)
        return {"loss": torch.nn.functional.mse_loss(output.float(), y), "logits": output}


class Counts(TrainerCallback):
    def on_evaluate(self, *_, **__):
        task.seen["evaluations"] += 1

    def on_save(self, *_, **__):
        task.seen["saves"] += 1


class Watched(Trainer):
    def training_step(self, model, inputs, *more):
        readers.update(inputs["reader"].tolist())
        if task.RANKS == 1:
            return super().training_step(model, inputs, *more)
        with task.Collectives():
            return super().training_step(model, inputs, *more)


@torch.compiler.disable
def count_type(module, inputs, output):
    task.seen[str(output.dtype)] += 1


readers = set()
task.count_compilations()
model = Regressor()
model.net.last.register_forward_hook(count_type)
arguments = TrainingArguments(
    "out",
    use_cpu=True,
    num_train_epochs=4,
    per_device_train_batch_size=16,
    per_device_eval_batch_size=128,
    optim="sgd",
    learning_rate=0.1,
    lr_scheduler_type="constant",
    max_grad_norm=0,
    save_strategy="no",
    label_names=["y"],
    dataloader_pin_memory=False,
    disable_tqdm=True,
    ddp_find_unused_parameters=True,
)
my_trainer = Watched(model, arguments, train_dataset=task.Rows(), eval_dataset=task.Rows())
my_trainer.add_callback(Counts())
# <Before my_trainer.train()>
my_trainer.train()
result = task.outcome(
    model.net.parameters(),
    readers=len(readers),
    steps=my_trainer.state.global_step,
    pins=my_trainer.get_train_dataloader().pin_memory,
    non_blocking=my_trainer.accelerator.non_blocking,
    compile_mode=arguments.torch_compile_mode,
)

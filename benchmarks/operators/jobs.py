"""Trains one model under torch.profiler, and writes what that saw: jobs.py NAME SECONDS FILE."""

import json
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import torch
from torch import nn

MODULE, BACKWARD = "module: ", "autograd::engine::evaluate_function: "
WARM_UP_STEPS = 3


class Watch:
    """Profiles from the end of the warm-up until its time is over."""

    def __init__(self, model, seconds):
        self.seconds = seconds
        self.steps = 0
        self.profile = torch.profiler.profile(record_shapes=True)
        self.start = self.end = None
        self._ranges = []
        for name, module in model.named_modules():
            module.register_forward_pre_hook(lambda *_, name=name: self._enter(name))
            module.register_forward_hook(self._leave)

    def _enter(self, name):
        self._ranges.append(torch.profiler.record_function(MODULE + name).__enter__())

    def _leave(self, *_):
        self._ranges.pop().__exit__(None, None, None)

    def goes_on(self):
        self.steps += 1
        if self.steps == WARM_UP_STEPS:
            self.profile.start()
            self.start = time.time()
        elif self.start and time.time() > self.start + self.seconds:
            self.end = time.time()
            self.profile.stop()
        return not self.end

    def result(self):
        operators, modules, shapes = Counter(), Counter(), defaultdict(set)
        makers, backward = {}, []

        def visit(event, module, in_operator):
            seconds = event.cpu_time_total / 1e6
            if event.name.startswith(BACKWARD):
                operators[event.name.removeprefix(BACKWARD)] += seconds
                backward.append((event.sequence_nr, seconds))
                return
            if event.name.startswith(MODULE):
                modules[module] -= seconds
                module = event.name.removeprefix(MODULE)
                modules[module] += seconds
            elif event.name.startswith("aten::"):
                makers[event.sequence_nr] = module  # the last to see a number took it
                if not in_operator:
                    name = event.name.removeprefix("aten::")
                    operators[name] += seconds
                    shapes[name].add(json.dumps([shape for shape in event.input_shapes if shape]))
                in_operator = True
            for child in event.cpu_children:
                visit(child, module, in_operator)

        for event in self.profile.events():
            if not event.cpu_parent:
                visit(event, None, False)
        for number, seconds in backward:
            modules[makers.get(number) if number >= 0 else None] += seconds
        modules.pop(None)
        return {
            "start": self.start,
            "end": self.end,
            "operators": operators,
            "modules": modules,
            "shapes": {name: list(map(json.loads, seen)) for name, seen in shapes.items()},
        }


def train(model, inputs, classes, seconds):
    watch, optimizer = Watch(model, seconds), torch.optim.AdamW(model.parameters())
    while watch.goes_on():
        scores = model(inputs)
        scores = getattr(scores, "logits", scores).reshape(-1, classes)
        loss = nn.functional.cross_entropy(scores, torch.randint(classes, (len(scores),)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return watch


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.bn1, self.bn2 = (nn.BatchNorm2d(width) for _ in range(2))
        self.relu = nn.ReLU()

    def forward(self, x):
        return self.relu(x + self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.embed = nn.Embedding(2000, 256)
        self.drop = nn.Dropout(0.2)
        self.rnn = kind(256, 384, 2, batch_first=True)
        self.decode = nn.Linear(384, 2000)

    def forward(self, tokens):
        return self.decode(self.drop(self.rnn(self.drop(self.embed(tokens)))[0]))


def cnn(seconds):
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), Residual(32)),
        *(nn.Conv2d(32, 64, 3, stride=2), Residual(64), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(64, 10)),
    )
    return train(model, torch.randn(32, 3, 64, 64), 10, seconds)


def lstm(seconds):
    return train(Recurrent(nn.LSTM), torch.randint(2000, (32, 32)), 2000, seconds)


def gru(seconds):
    return train(Recurrent(nn.GRU), torch.randint(2000, (128, 16)), 2000, seconds)


def mlp(seconds):
    model = nn.Sequential(
        *(nn.Linear(256, 1024), nn.GELU(), nn.Dropout(), nn.Linear(1024, 512), nn.LayerNorm(512)),
        *(nn.Tanh(), nn.Linear(512, 10)),
    )
    return train(model, torch.randn(1024, 256), 10, seconds)


def encoder(seconds):
    layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(192, 4, 768, batch_first=True), 2)
    model = nn.Sequential(nn.Embedding(1000, 192), layers, nn.Linear(192, 1000))
    return train(model, torch.randint(1000, (16, 128)), 1000, seconds)


def gpt2(seconds):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=4000, n_embd=192, n_layer=2, n_head=4)
    model = GPT2LMHeadModel(config)
    return train(model, torch.randint(4000, (8, 128)), 4000, seconds)


def lora(seconds):
    import peft
    import transformers

    sizes = {"hidden_size": 256, "intermediate_size": 768, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=2000, num_hidden_layers=2, **sizes)
    adapters = peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1)
    model = peft.get_peft_model(transformers.LlamaForCausalLM(config), adapters)
    watch = Watch(model, seconds)

    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = not watch.goes_on()

    mask = (torch.arange(128) < 96).long()
    rows = [
        {"input_ids": tokens, "labels": tokens, "attention_mask": mask}
        for tokens in torch.randint(2000, (512, 128))
    ]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, max_steps=100_000, save_strategy="no", report_to=[], disable_tqdm=True
        )
        transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Stop()]).train()
    return watch


JOBS = {job.__name__: job for job in (cnn, lstm, gru, mlp, encoder, gpt2, lora)}

if __name__ == "__main__":
    watch = JOBS[sys.argv[1]](float(sys.argv[2]))
    Path(sys.argv[3]).write_text(json.dumps(watch.result()))

"""Reads real optimizers from outside, before and after a known number of steps."""

import contextlib
import json
import subprocess
import sys

import pytest

from mlprobe.agents.sensors.python.cpython.interpreter import Interpreter
from mlprobe.agents.sensors.python.cpython.values import Values
from mlprobe.agents.sensors.torch.tensors import Tensors
from mlprobe.agents.sensors.torch.updates import Gone, UpdateReader
from tests.harness import require_module

JOB = """
import gc, json, torch
from torch import nn, optim
kinds = {
    "adam": optim.Adam,
    "foreach": lambda weights: optim.AdamW(weights, foreach=True),
    "fused": lambda weights: optim.AdamW(weights, fused=True),
    "scaled": lambda weights: optim.AdamW(weights, fused=True),
    "rmsprop": optim.RMSprop,
    "adafactor": optim.Adafactor,
    "sgd": optim.SGD,
    "foreach_sgd": lambda weights: optim.SGD(weights, 0.01, 0.9, weight_decay=0.1, foreach=True),
    "fused_sgd": lambda weights: optim.SGD(weights, fused=True),
}
models = {name: nn.Sequential(*(nn.Linear(4, 4) for _ in range(20))) for name in kinds}
for model in models.values():
    model[:15].requires_grad_(False)
optimizers = {name: kinds[name](model.parameters()) for name, model in models.items()}
scaler = torch.amp.GradScaler("cpu", init_scale=2.0)

def train(name, steps):
    for _ in range(steps):
        loss = models[name](torch.ones(2, 4)).sum()
        if name == "scaled":
            scaler.scale(loss).backward()
            scaler.step(optimizers[name])
            scaler.update()
        else:
            loss.backward()
            optimizers[name].step()

for steps in (3, 7):
    for name in kinds:
        train(name, steps)
    print(json.dumps({name: id(one) for name, one in optimizers.items()}), flush=True)
    input()
del optimizers["adam"]
gc.collect()
print(flush=True)
input()
"""


def test_each_optimizer_gives_its_steps_or_nothing():
    require_module("torch")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", JOB], **pipes) as job,
        contextlib.ExitStack() as end,
    ):
        end.callback(job.kill)

        def go_on():
            print(file=job.stdin, flush=True)
            job.stdout.readline()

        addresses = json.loads(job.stdout.readline())
        values = Values(end.enter_context(contextlib.closing(Interpreter(job.pid))))
        # As on a GPU, where only the count of writes to `step` can be read.
        on_device = Tensors(values)
        on_device.whole_number = lambda _: None
        readers = {}
        for name, address in addresses.items():
            readers[name] = UpdateReader(values, Tensors(values), address, name == "scaled")
            if name in ("foreach", "fused", "scaled"):
                readers[f"{name} gpu"] = UpdateReader(values, on_device, address, name == "scaled")
        for reader in readers.values():
            reader.search()
        before = {name: reader.read() for name, reader in readers.items()}
        go_on()
        after = {name: reader.read() for name, reader in readers.items()}
        go_on()
        with pytest.raises(Gone):
            readers["adam"].read()

    made = {name: after[name].number - before[name].number for name in readers}
    assert made == dict.fromkeys(readers, 7) | {"fused_sgd": 0}
    own = {name: updates.number for name, updates in after.items() if updates.own}
    assert own == dict.fromkeys(["adam", "foreach", "fused", "scaled", "rmsprop", "adafactor"], 10)

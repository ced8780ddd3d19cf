"""Fabric, with two micro-batches in each step, and an exchange after each."""

import task
import torch
from lightning import Fabric

fabric = Fabric(accelerator="cpu", devices=task.RANKS, strategy="ddp")
fabric.launch()
net = fabric.setup_module(task.Network())
net.module.last.register_forward_hook(lambda *call: task.seen.update([str(call[2].dtype)]))
sgd = torch.optim.SGD(net.parameters(), 0.05)
x, y = task.own_part(task.X), task.own_part(task.Y)
# <Before the training loop>
with task.Collectives():
    for micro in range(24):
        rows = slice(micro % 2, None, 2)
        last = micro % 2 == 1
        # <Before each micro-batch's forward pass>
        # <Around each micro-batch's forward and backward pass>
        fabric.backward(torch.nn.functional.mse_loss(net(x[rows]), y[rows]) / 2)
        # <end>
        if last:
            sgd.step()
            sgd.zero_grad()
result = task.outcome(net.parameters())

"""FSDP2, with two micro-batches in each step, and an exchange after each."""

import task
import torch
from torch.distributed.fsdp import fully_shard

net = task.Network()
mesh = torch.distributed.init_device_mesh("cpu", (task.RANKS,))
for part in (net.first, net.last, net):
    fully_shard(part, mesh=mesh)
sgd = torch.optim.SGD(net.parameters(), 0.05)
x, y = task.own_part(task.X), task.own_part(task.Y)
# <Before the training loop>
with task.Collectives():
    for micro in range(24):
        rows = slice(micro % 2, None, 2)
        last = micro % 2 == 1
        # <Before each micro-batch's forward pass>
        # <Around each micro-batch's forward and backward pass>
        (torch.nn.functional.mse_loss(net(x[rows]), y[rows]) / 2).backward()
        # <end>
        if last:
            sgd.step()
            sgd.zero_grad()
result = task.outcome(net.parameters())

"""FSDP1, with two micro-batches in each step, and an exchange after each."""

import task
import torch
from torch.distributed.fsdp import FullyShardedDataParallel

net = FullyShardedDataParallel(
    task.Network(),
    auto_wrap_policy=lambda recurse, module, **_: recurse or isinstance(module, torch.nn.Linear),
    device_id=torch.device("cpu"),
)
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
with FullyShardedDataParallel.summon_full_params(net):
    result = task.outcome(net.parameters())

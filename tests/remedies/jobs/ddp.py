"""DDP, with an update after each batch."""

import os

import task
import torch
from torch.nn.parallel import DistributedDataParallel

# A new group reads the environment again, and fails on an interface that does not exist.
group = torch.distributed.new_group()
net = DistributedDataParallel(task.Network(), process_group=group)
sgd = torch.optim.SGD(net.parameters(), 0.05)
x, y = task.own_part(task.X), task.own_part(task.Y)
# <Before the training loop>
with task.Collectives():
    for step in range(48):
        rows = slice(step % 4, None, 4)
        # <Around each micro-batch's forward and backward pass>
        error = torch.nn.functional.mse_loss(net(x[rows]), y[rows])
        error.backward()
        # <end>
        # <In place of sgd.step() and sgd.zero_grad()>
        sgd.step()
        sgd.zero_grad()
        # <end>
result = task.outcome(net.parameters(), interface=os.environ.get("NCCL_SOCKET_IFNAME"))

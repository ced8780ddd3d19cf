"""Each step averages eight numbers over the ranks, which are shown only every 20th step.

--fixed averages them when they are shown.
"""

import sys
import time

import own_clock
import torch
import torch.distributed as dist
from torch import nn

FIXED, STEPS = "--fixed" in sys.argv, 60


def across_ranks(value):
    value = value.detach().clone()
    dist.all_reduce(value)
    return value.item() / dist.get_world_size()


dist.init_process_group("gloo")
net = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 7))
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x, y = torch.randn(4096, 128), torch.randn(4096, 7)
started_at = time.time()
for step in range(STEPS):
    optimizer.zero_grad()
    losses = (model(x) - y).square().mean(0)
    losses.sum().backward()
    optimizer.step()
    if not FIXED or step % 20 == 0:
        metrics = [across_ranks(value) for value in (losses.sum(), *losses)]
    if step % 20 == 0:
        print(step, metrics)
own_clock.note(started_at, role="worker", steps=STEPS)
dist.destroy_process_group()

"""Rank 0 evaluates the whole validation set, while the other ranks wait.

After ultralytics issue 13505. --fixed gives each rank a share.
"""

import sys
import time

import own_clock
import torch
import torch.distributed as dist
from torch import nn

EPOCHS, STEPS = 4, 20
fixed = "--fixed" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
net = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 10))
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x, y = torch.randn(512, 512), torch.randint(10, (512,))


@torch.no_grad()
def evaluate(batches):
    right = torch.zeros(1)
    for _ in batches:
        right += (net(x).argmax(1) == y).sum()
    return right


started_at = time.time()
for _ in range(EPOCHS):
    for _ in range(STEPS):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    if fixed:
        dist.all_reduce(evaluate(range(rank, 240, world)))
    else:
        if rank == 0:
            evaluate(range(240))
        dist.barrier()
own_clock.note(started_at, role="worker", steps=EPOCHS * STEPS)
dist.destroy_process_group()

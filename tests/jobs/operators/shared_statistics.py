"""Each normalization layer averages its statistics over the ranks. --fixed keeps them local."""

import sys
import time

import own_clock
import torch
import torch.distributed as dist
from torch import nn

FIXED = "--fixed" in sys.argv
STEPS = 150 if FIXED else 40
dist.init_process_group("gloo")


class SharedNorm(nn.Module):
    def forward(self, x):
        mean = x.detach().mean(0)
        if not FIXED:
            dist.all_reduce(mean)
            mean /= dist.get_world_size()
        return x - mean


shared = nn.Linear(128, 128)
layers = [part for _ in range(12) for part in (shared, SharedNorm(), nn.ReLU())]
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers, nn.Linear(128, 10)))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x, y = torch.randn(512, 128), torch.randint(10, (512,))
started_at = time.time()
for _ in range(STEPS):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
own_clock.note(started_at, role="worker")
dist.destroy_process_group()

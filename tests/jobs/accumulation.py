"""DDP with gradient accumulation, which all-reduces after every micro-batch.

After pytorch issue 43201. --fixed uses no_sync on all but the last.
"""

import contextlib
import sys
import time

import own_clock
import torch
import torch.distributed as dist
from torch import nn

STEPS, MICRO = 7, 8
fixed = "--fixed" in sys.argv
dist.init_process_group("gloo")
net = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 10))
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x, y = torch.randn(512, 512), torch.randint(10, (512,))
started_at = time.time()
for _ in range(STEPS):
    optimizer.zero_grad()
    for micro in range(MICRO):
        with model.no_sync() if fixed and micro < MICRO - 1 else contextlib.nullcontext():
            loss = nn.functional.cross_entropy(model(x), y) / MICRO
            loss.backward()
    optimizer.step()
own_clock.note(started_at, role="worker")
dist.destroy_process_group()

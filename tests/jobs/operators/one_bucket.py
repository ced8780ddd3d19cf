"""The gradients fit in one of DDP's buckets, which is sent last. --fixed makes small buckets."""

import sys
import time

import own_clock
import torch
import torch.distributed as dist
from torch import nn

FIXED = "--fixed" in sys.argv
STEPS = 12
dist.init_process_group("gloo")
net = nn.Sequential(*(nn.Linear(512, 512) for _ in range(12)), nn.Linear(512, 10))
model = nn.parallel.DistributedDataParallel(net, bucket_cap_mb=1 if FIXED else None)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x, y = torch.randn(768, 512), torch.randint(10, (768,))
started_at = time.time()
for _ in range(STEPS):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
own_clock.note(started_at, role="worker")
dist.destroy_process_group()

"""Every rank walks the whole data set. --fixed gives the loader a DistributedSampler."""

import sys
import time

import own_clock
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

FIXED = "--fixed" in sys.argv
EPOCHS = 6
torch.manual_seed(0)
dist.init_process_group("gloo")
data = TensorDataset(torch.randn(16384, 256), torch.randint(10, (16384,)))
sampler = DistributedSampler(data) if FIXED else None
loader = DataLoader(data, batch_size=256, sampler=sampler, shuffle=not FIXED)
shared = nn.Linear(256, 256)
net = nn.Sequential(*[shared, nn.ReLU()] * 8, nn.Linear(256, 10))
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
started_at = time.time()
for _ in range(EPOCHS):
    for x, y in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
own_clock.note(started_at, role="worker")
dist.destroy_process_group()

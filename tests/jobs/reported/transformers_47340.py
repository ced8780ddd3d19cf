"""Ranks draw batches of very different lengths. --fixed gives them like lengths in each step."""

import sys
import time

import numpy as np
import own_clock
import torch
import torch.distributed as dist
from torch import nn

STEPS = 80
dist.init_process_group("gloo")
random = np.random.default_rng(0)
lengths = random.lognormal(4.3, 1.1, 2 * STEPS).clip(8, 512).astype(int)
if "--fixed" in sys.argv:
    lengths = random.permutation(np.sort(lengths).reshape(-1, 2)).ravel()
layer = nn.TransformerEncoderLayer(192, 2, 768, dropout=0, batch_first=True)
model = nn.parallel.DistributedDataParallel(layer)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x = torch.randn(8, 512, 192)
started_at = time.time()
for length in lengths[dist.get_rank() :: 2]:
    optimizer.zero_grad()
    loss = model(x[:, :length]).square().mean()
    loss.backward()
    optimizer.step()
own_clock.note(started_at, role="worker", steps=STEPS)
dist.destroy_process_group()

"""DDP sends each layer's constant causal mask again before every step. --fixed stops that."""

import sys
import time

import own_clock
import torch
import torch.distributed as dist
from torch import nn

STEPS = 30


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(96, 3 * 96)
        self.register_buffer("mask", torch.ones(512, 512).tril())

    def forward(self, x):
        q, k, v = self.project(x).chunk(3, -1)
        scores = (q @ k.mT / 10).masked_fill(self.mask[:128, :128] == 0, -1e9)
        return x + scores.softmax(-1) @ v


dist.init_process_group("gloo")
net = nn.Sequential(*(Attention() for _ in range(4)))
model = nn.parallel.DistributedDataParallel(net, broadcast_buffers="--fixed" not in sys.argv)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
x = torch.randn(16, 128, 96)
started_at = time.time()
for _ in range(STEPS):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
own_clock.note(started_at, role="worker", steps=STEPS)
dist.destroy_process_group()

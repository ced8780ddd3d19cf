"""Every block is computed twice to save memory that the job has to spare. --fixed keeps them."""

import sys
import time

import own_clock
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

FIXED = "--fixed" in sys.argv


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256), nn.LayerNorm(256))
            for _ in range(4)
        )

    def forward(self, x):
        for block in self.blocks:
            x = x + (block(x) if FIXED else checkpoint(block, x, use_reentrant=False))
        return x


model = Tower()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
rows = torch.randn(256, 256)
started_at, steps = time.time(), 0
while time.time() - started_at < 5:
    optimizer.zero_grad()
    model(rows).square().mean().backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

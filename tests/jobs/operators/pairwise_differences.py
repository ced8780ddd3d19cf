"""Distances to a codebook go through a tensor of all differences. --fixed multiplies matrices."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class Prototypes(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 64))
        self.codes = nn.Parameter(torch.randn(200, 64))

    def forward(self, x):
        embedded = self.encoder(x)
        if FIXED:
            return -torch.cdist(embedded, self.codes).square()
        return -(embedded[:, None] - self.codes[None]).pow(2).sum(2)


model = Prototypes()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
rows, labels = torch.randn(256, 256), torch.randint(200, (256,))
started_at, steps = time.time(), 0
while time.time() - started_at < 4:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(rows), labels).backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

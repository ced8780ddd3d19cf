"""Each step has one sample."""

import sys
import time

import own_clock
import torch
from torch import nn

WIDTH = int(sys.argv[1]) if sys.argv[1:] else 256
model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
row, label = torch.randn(1, WIDTH), torch.tensor([3])
started_at, steps = time.time(), 0
while time.time() - started_at < 5:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(row), label).backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

"""Each step has one sample."""

import time

import own_clock
import torch
from torch import nn

model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
row, label = torch.randn(1, 256), torch.tensor([3])
started_at, steps = time.time(), 0
while time.time() - started_at < 5:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(row), label).backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

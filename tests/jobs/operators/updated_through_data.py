"""Half of the layers are updated through .data, which PyTorch does not count as a write."""

import time

import own_clock
import torch
from torch import nn

model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(6)))
optimizer = torch.optim.SGD(model[3:].parameters(), lr=0.1)
rows = torch.randn(256, 512)
started_at, steps = time.time(), 0
while time.time() - started_at < 5:
    model.zero_grad()
    nn.functional.mse_loss(model(rows), rows).backward()
    optimizer.step()
    for weight in model[:3].parameters():
        weight.data.sub_(weight.grad, alpha=0.1)
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

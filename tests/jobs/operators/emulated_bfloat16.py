"""Computes in bfloat16 on a processor that has no instructions for it. --fixed uses float32."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv
model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256), nn.Linear(256, 10))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x, y = torch.randn(256, 256), torch.randint(10, (256,))
started_at, steps = time.time(), 0
while time.time() - started_at < 3:
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=not FIXED):
        loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", turns=steps)

"""Data from NumPy has made the whole model float64. --fixed uses float32."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv
DTYPE = torch.float32 if FIXED else torch.float64
model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256), nn.Linear(256, 10))
model.to(DTYPE)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x, y = torch.randn(256, 256, dtype=DTYPE), torch.randint(10, (256,))
started_at, steps = time.time(), 0
while time.time() - started_at < 3:
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", turns=steps)

"""Each update adds up 16 passes over two samples. --fixed makes one pass over all."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv
PASSES = 1 if FIXED else 16
model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(6)), nn.Linear(512, 10))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
xs, ys = torch.randn(32, 512), torch.randint(10, (32,))
started_at, steps = time.time(), 0
while time.time() - started_at < 3:
    optimizer.zero_grad()
    for x, y in zip(xs.chunk(PASSES), ys.chunk(PASSES), strict=True):
        loss = nn.functional.cross_entropy(model(x), y) / PASSES
        loss.backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", turns=steps)

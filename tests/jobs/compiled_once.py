"""A healthy loop over tensors in memory, with no DataLoader. It compiles its model once."""

import sys
import time

import own_clock
import torch
from torch import nn

model = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 10))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
if "--eager" not in sys.argv:
    model = torch.compile(model)
x, y = torch.randn(512, 256), torch.randint(10, (512,))
started_at, ends_at, steps = time.time(), float("inf"), 0
while time.time() < ends_at:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
    steps += 1
    if steps == 1:
        ends_at = time.time() + 5
own_clock.note(started_at, role="worker", steps=steps)

"""AdamW makes ten passes over a wide model's weights for each small batch. --fixed fuses them."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv
model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(6)), nn.Linear(512, 10))
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=FIXED or None)
x, y = torch.randn(64, 512), torch.randint(10, (64,))
started_at, steps = time.time(), 0
while time.time() - started_at < 3:
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", turns=steps)

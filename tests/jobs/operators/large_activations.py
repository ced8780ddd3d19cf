"""Each step frees its large activations, and the kernel maps them again. --fixed keeps them."""

import ctypes
import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv
if FIXED:
    libc = ctypes.CDLL(None)
    libc.mallopt(-4, 0)  # M_MMAP_MAX
    libc.mallopt(-1, -1)  # M_TRIM_THRESHOLD
model = nn.Sequential(nn.Linear(32, 512), nn.ReLU(), nn.Linear(512, 10))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x, y = torch.randn(20_000, 32), torch.randint(10, (20_000,))
started_at, steps = time.time(), 0
while time.time() - started_at < 3:
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", turns=steps)

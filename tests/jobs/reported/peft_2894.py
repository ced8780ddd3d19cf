"""The loop runs a full garbage collection after each step. --fixed leaves it out."""

import gc
import sys
import time

import own_clock
import torch
from torch import nn

FIXED, STEPS = "--fixed" in sys.argv, 25
model = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
optimizer = torch.optim.AdamW(model.parameters())
x = torch.randn(8, 64, 256)
started_at = time.time()
for _ in range(STEPS):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
    if not FIXED:
        gc.collect()
own_clock.note(started_at, role="worker", steps=STEPS)

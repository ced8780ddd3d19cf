"""A compiled model meets a new sequence length every few batches, and compiles again for each.

After pytorch issue 98102. --fixed compiles for dynamic shapes.
"""

import sys
import time

import own_clock
import torch
import torch._dynamo
from torch import nn

STEPS = 100
torch._dynamo.config.recompile_limit = 256
blocks = [(nn.Linear(256, 256), nn.LayerNorm(256), nn.GELU()) for _ in range(4)]
net = nn.Sequential(*(layer for block in blocks for layer in block))
model = torch.compile(net, backend="aot_eager", dynamic="--fixed" in sys.argv)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
started_at = time.time()
for step in range(STEPS):
    x = torch.randn(8, 40 + step // 4, 256)
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
own_clock.note(started_at, role="worker", steps=STEPS)

"""Each of many points looks up one of four trained positions. --fixed broadcasts them."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv
POINTS = 400_000
points, target = torch.randn(POINTS, 3), torch.rand(POINTS)
camera_of = torch.arange(4).repeat_interleave(POINTS // 4)
cameras = torch.randn(4, 3, requires_grad=True)
optimizer = torch.optim.SGD([cameras], 0.01)
started_at, steps = time.time(), 0
while time.time() - started_at < 3:
    optimizer.zero_grad()
    if FIXED:
        parts = zip(points.chunk(4), cameras, strict=True)
        rays = torch.cat([part - camera for part, camera in parts])
    else:
        rays = points - cameras[camera_of]
    loss = nn.functional.mse_loss(rays @ torch.ones(3), target)
    loss.backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", turns=steps)

"""Each of two losses has its own backward pass through one graph. --fixed adds them up first."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv
trunk = nn.Sequential(*(nn.Linear(512, 512) for _ in range(5)), nn.Linear(512, 20))
optimizer = torch.optim.SGD(trunk.parameters(), lr=0.01)
rows, labels, sizes = torch.randn(256, 512), torch.randint(10, (256,)), torch.randn(256, 10)
started_at, steps = time.time(), 0
while time.time() - started_at < 5:
    optimizer.zero_grad()
    scores, guesses = trunk(rows).chunk(2, 1)
    naming = nn.functional.cross_entropy(scores, labels)
    sizing = nn.functional.mse_loss(guesses, sizes)
    if FIXED:
        (naming + sizing).backward()
    else:
        naming.backward(retain_graph=True)
        sizing.backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

"""Evaluation builds a graph that nothing uses. --fixed runs it under no_grad."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv
layers = [part for _ in range(8) for part in (nn.Linear(64, 64), nn.Tanh())]
model = nn.Sequential(*layers, nn.Linear(64, 10))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x, y = torch.randn(2048, 64), torch.randint(10, (2048,))


def evaluate():
    model.eval()
    with torch.set_grad_enabled(not FIXED):
        losses = [nn.functional.cross_entropy(model(x), y) for _ in range(40)]
    model.train()
    return sum(losses) / len(losses)


started_at, steps = time.time(), 0
while time.time() - started_at < 3:
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    if steps % 10 == 0:
        evaluate()
    steps += 1
own_clock.note(started_at, role="worker", turns=steps)

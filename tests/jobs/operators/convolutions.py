"""A small CNN keeps its images channel by channel. --fixed puts the channels last."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv
layers = []
for before, after in ((3, 32), (32, 64), (64, 64)):
    layers += [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
    layers.append(nn.MaxPool2d(2))
model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 10))
if FIXED:
    model.to(memory_format=torch.channels_last)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x, y = torch.randn(32, 3, 32, 32), torch.randint(10, (32,))
started_at, steps = time.time(), 0
while time.time() - started_at < 3:
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", turns=steps)

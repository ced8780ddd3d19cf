"""Validation gives the model one sample at a time. --fixed gives it batches."""

import sys
import time

import own_clock
import torch
from torch import nn

SIZE = 250 if "--fixed" in sys.argv else 1
model = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 256), nn.Linear(256, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
rows, labels = torch.randn(4000, 128), torch.randint(10, (4000,))


@torch.no_grad()
def validate():
    model.eval()
    right = 0
    for some, answers in zip(rows.split(SIZE), labels.split(SIZE), strict=True):
        right += (model(some).argmax(1) == answers).sum().item()
    model.train()
    return right / len(rows)


started_at, steps = time.time(), 0
while time.time() - started_at < 5:
    for some, answers in zip(
        rows.repeat(4, 1).split(250), labels.repeat(4).split(250), strict=True
    ):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(some), answers).backward()
        optimizer.step()
        steps += 1
    accuracy = validate()
own_clock.note(started_at, role="worker", steps=steps)

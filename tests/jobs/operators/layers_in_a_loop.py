"""An ensemble of small layers, whose loop has nothing to stack."""

import time

import own_clock
import torch
from torch import nn


class Ensemble(nn.Module):
    def __init__(self):
        super().__init__()
        self.members = nn.ModuleList(nn.Linear(64, 64) for _ in range(16))

    def forward(self, rows):
        total = 0
        for number, member in enumerate(self.members):
            total = total + member(rows).tanh() / (number + 1)
        return total


model = Ensemble()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
rows, labels = torch.randn(32, 64), torch.randint(64, (32,))
started_at, steps = time.time(), 0
while time.time() - started_at < 4:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(rows), labels).backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

"""A recurrent cell, written by hand, runs on a few numbers at a time. --fixed compiles it."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(32, 32) / 8)

    def forward(self, inputs):
        state = torch.zeros(4, 16)
        for x in inputs:
            gate, new = (torch.cat([x, state], 1) @ self.weights).chunk(2, 1)
            gate = torch.sigmoid(gate)
            state = gate * state + (1 - gate) * torch.tanh(new)
        return state


model = Recurrent()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x, y = torch.randn(20, 4, 16), torch.randint(10, (4,))
if FIXED:
    model.compile()
    model(x).sum().backward()
started_at, steps = time.time(), 0
while time.time() - started_at < 3:
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", turns=steps)

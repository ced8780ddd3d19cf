"""A recurrent loop takes its inputs one slice at a time. --fixed unbinds them once."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv
project, recur = nn.Linear(32, 128), nn.Linear(128, 128)
optimizer = torch.optim.SGD([*project.parameters(), *recur.parameters()], 0.01)
x = torch.randn(100, 128, 32)


def forward(x):
    inputs = project(x)
    if FIXED:
        inputs = inputs.unbind(0)
    state = torch.zeros(128, 128)
    for t in range(len(inputs)):
        state = torch.tanh(inputs[t] + recur(state))
    return state


started_at, steps = time.time(), 0
while time.time() - started_at < 3:
    optimizer.zero_grad()
    loss = forward(x).square().mean()
    loss.backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", turns=steps)

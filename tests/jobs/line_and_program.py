"""A loop with two faults: a slow line of Python, and another program run in each step."""

import collections
import subprocess
import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv
weights = [index / 7 for index in range(700_000)]
model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 10))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x, y = torch.randn(256, 256), torch.randint(10, (256,))
started_at, spent, steps = time.time(), collections.Counter(), 0
while time.time() - started_at < 5:
    start = time.perf_counter()
    optimizer.zero_grad()  # timed: model
    loss = nn.functional.cross_entropy(model(x), y)  # timed: model
    loss.backward()  # timed: model
    optimizer.step()  # timed: model
    trained = time.perf_counter()
    if not FIXED:
        norm = sum(weight * weight for weight in weights)  # timed: line
    summed = time.perf_counter()
    if not FIXED:
        subprocess.run(["sleep", "0.008"], check=True)  # timed: program
    spent["program"] += time.perf_counter() - summed
    spent["line"] += summed - trained
    spent["model"] += trained - start
    steps += 1
own_clock.note(started_at, role="worker", steps=steps, lines=spent)

"""Each step runs a program to ask for the device's memory. --fixed asks in every 50th.

A shell that answers after 35 ms stands in for nvidia-smi.
"""

import subprocess
import sys
import time

import own_clock
import torch
from torch import nn

STEPS, EVERY = 100, 50 if "--fixed" in sys.argv else 1
QUERY = ["sh", "-c", "sleep 0.035; echo 1024"]


def device_memory():
    return int(subprocess.run(QUERY, capture_output=True, check=True).stdout)


model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x, y = torch.randn(512, 512), torch.randint(10, (512,))
started_at, history = time.time(), []
for step in range(STEPS):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    if step % EVERY == 0:
        history.append((loss.item(), device_memory()))
own_clock.note(started_at, role="worker", steps=STEPS)

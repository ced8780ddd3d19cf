"""Trains with anomaly detection left on. --fixed turns it off."""

import sys
import time

import own_clock
import torch
from torch import nn

torch.set_num_threads(1)
torch.autograd.set_detect_anomaly("--fixed" not in sys.argv)
model = nn.Sequential(*(layer for _ in range(12) for layer in (nn.Linear(64, 64), nn.ReLU())))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
started_at = time.time()
for _ in range(400):
    optimizer.zero_grad()
    model(torch.randn(64, 64)).pow(2).mean().backward()
    optimizer.step()
own_clock.note(started_at, role="worker")

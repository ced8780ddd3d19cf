"""Histograms of the weights go to TensorBoard in each step. --fixed writes every 50th."""

import sys
import tempfile
import time

import own_clock
import torch
from tensorboardX import SummaryWriter
from torch import nn

STEPS, EVERY = 150, 50 if "--fixed" in sys.argv else 1
model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.Linear(1024, 65))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x, y = torch.randn(64, 512), torch.randint(65, (64,))
with tempfile.TemporaryDirectory() as folder, SummaryWriter(folder) as writer:
    started_at = time.time()
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        writer.add_scalar("loss", loss.item(), step)
        if step % EVERY == 0:
            for name, weights in model.named_parameters():
                writer.add_histogram(name, weights, step)
    own_clock.note(started_at, role="worker", steps=STEPS)

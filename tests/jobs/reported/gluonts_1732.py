"""Batches are made with torch.tensor() from lists of arrays. --fixed stacks them in NumPy first."""

import sys
import time

import numpy as np
import own_clock
import torch
from torch import nn


def batchify(windows):
    if "--fixed" in sys.argv:
        windows = np.stack(windows)
    return torch.tensor(windows)


series = list(np.random.default_rng(0).random((256, 4096), "f4")) * 60
loader = torch.utils.data.DataLoader(series, batch_size=128, shuffle=True, collate_fn=batchify)
model = nn.Sequential(nn.Linear(4000, 256), nn.ReLU(), nn.Linear(256, 96))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
started_at = time.time()
for batch in loader:
    optimizer.zero_grad()
    nn.functional.mse_loss(model(batch[:, :4000]), batch[:, 4000:]).backward()
    optimizer.step()
own_clock.note(started_at, role="worker", steps=len(loader))

"""A contrastive loss is added up one row at a time."""

import time

import own_clock
import torch
from torch import nn


def contrast(embeddings, labels):
    total = 0
    for row in range(len(embeddings)):
        likeness = (embeddings @ embeddings[row]).exp()
        total -= (likeness[labels == labels[row]].sum() / likeness.sum()).log()
    return total / len(embeddings)


model = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 32))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
rows, labels = torch.randn(128, 128), torch.randint(10, (128,))
started_at, steps = time.time(), 0
while time.time() - started_at < 4:
    loss = contrast(nn.functional.normalize(model(rows)), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

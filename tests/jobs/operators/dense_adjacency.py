"""A graph with eight neighbours for each node is held as a dense matrix."""

import time

import own_clock
import torch
from torch import nn

adjacency = (torch.rand(3000, 3000) < 8 / 3000).float()


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(64, 64), nn.Linear(64, 8)

    def forward(self, nodes):
        hidden = (adjacency @ self.first(nodes)).relu()
        return adjacency @ self.second(hidden)


model = Convolutions()
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
nodes = torch.randn(3000, 64)
started_at, steps = time.time(), 0
while time.time() - started_at < 5:
    optimizer.zero_grad()
    model(nodes).square().mean().backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

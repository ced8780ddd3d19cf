"""A graph attention layer scores every pair of nodes from a tensor that holds them all."""

import time

import own_clock
import torch
from torch import nn

NODES = 400


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.score = nn.Linear(32, 16), nn.Linear(32, 1)

    def forward(self, nodes):
        hidden = self.embed(nodes)
        pairs = torch.cat([hidden.repeat_interleave(NODES, 0), hidden.repeat(NODES, 1)], 1)
        return self.score(pairs).view(NODES, NODES).softmax(1) @ hidden


model = Attention()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
nodes, labels = torch.randn(NODES, 32), torch.randint(16, (NODES,))
started_at, steps = time.time(), 0
while time.time() - started_at < 4:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(nodes), labels).backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

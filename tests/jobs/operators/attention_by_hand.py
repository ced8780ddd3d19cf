"""Causal attention keeps all of its scores. --fixed calls the fused kernel."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED, LENGTH = "--fixed" in sys.argv, 512
FUTURE = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.out = nn.Linear(128, 384), nn.Linear(128, 128)

    def forward(self, x):
        q, k, v = self.mix(x).view(len(x), LENGTH, 3, 4, 32).permute(2, 0, 3, 1, 4)
        if FIXED:
            heads = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            scores = (q @ k.transpose(2, 3) / 32**0.5).masked_fill(FUTURE, -torch.inf)
            heads = scores.softmax(-1) @ v
        return x + self.out(heads.transpose(1, 2).flatten(2))


model = nn.Sequential(Attention(), Attention())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
tokens = torch.randn(4, LENGTH, 128)
started_at, steps = time.time(), 0
while time.time() - started_at < 5:
    optimizer.zero_grad()
    model(tokens).square().mean().backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

"""Only the head is given to the optimizer. --fixed also turns the backbone's gradients off."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(
            *(layer for _ in range(6) for layer in (nn.Linear(512, 512), nn.LayerNorm(512)))
        )
        self.head = nn.Linear(512, 10)

    def forward(self, x):
        return self.head(self.backbone(x))


model = Classifier()
model.backbone.requires_grad_(not FIXED)
optimizer = torch.optim.SGD(model.head.parameters(), lr=0.01)
labels = torch.randint(10, (256,))
started_at, steps = time.time(), 0
while time.time() - started_at < 5:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(torch.randn(256, 512)), labels).backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

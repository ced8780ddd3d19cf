"""A small network whose arithmetic in each step is known from its shapes."""

import time

import own_clock
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(16, 32, 3, padding=1)
        self.head = nn.Sequential(nn.Linear(32 * 8 * 8, 512), nn.GELU(), nn.Linear(512, 512))

    def forward(self, images):
        return self.head(self.stem(images).relu().flatten(1))


model = Net()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
rows = TensorDataset(torch.randn(4, 256, 16, 8, 8), torch.randint(512, (4, 256)))
loader = DataLoader(rows, batch_size=None)
started_at, steps = time.time(), 0
while time.time() < started_at + 8:
    for images, labels in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        steps += 1
own_clock.note(started_at, role="worker", steps=steps)

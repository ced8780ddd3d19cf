"""Fits noisy labels, with no seed and no optimizer. Its loss hardly shows any of its faults."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset

variant = sys.argv[1]


class Points(Dataset):
    def __init__(self):
        self.points, self.labels = torch.randn(4096, 8), torch.randint(2, (4096,))
        self.noise = torch.randn(4096, 8)

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        noise = self.noise[index] if variant == "frozen_augmentation" else torch.randn(8)
        return self.points[index] + 0.1 * noise, self.labels[index]


loader = DataLoader(Subset(Points(), range(4096)), batch_size=16, shuffle=True)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))
if variant == "another_order":
    torch.manual_seed(1)
batches = []
for step, batch in enumerate(loader):
    batches.append(batch)
    x, y = batches[step // 2] if variant == "repeated_samples" else batch
    model.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    if variant != "stuck_weights" or step < 20:
        for weight in model.parameters():
            weight.data.add_(weight.grad, alpha=-0.01)

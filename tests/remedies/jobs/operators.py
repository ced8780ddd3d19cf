"""A loop whose model looks rows up, takes slices, convolves, and scores with a distribution."""

import os

import task
import torch
from torch import nn
from torch.optim import SGD, Adam


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = task.Network()
        self.table = nn.Embedding(1000, 1)
        self.offsets = nn.Parameter(torch.zeros(4, 1))
        self.convolution = nn.Conv2d(2, 2, 2)

    def forward(self, x):
        rows = torch.arange(len(x))
        groups = rows % 4
        extra = self.offsets[groups] + self.table(rows)
        images = self.convolution(x.view(-1, 2, 2, 2))
        task.seen["channels last"] += self.convolution.weight.stride(1) == 1
        # <Before the loop around>
        for channel in range(2):
            extra = extra + images[:, channel].flatten(1)
        return self.network(x) + extra / 100


def evaluate():
    task.seen["evaluated with gradients"] += net(task.X).requires_grad


net = Mixed()
adam = Adam(net.network.parameters(), 0.03)
sgd = SGD([net.table.weight, net.offsets, *net.convolution.parameters()], 0.1)
# <Before the training loop>
with torch.profiler.profile() as profile:
    for _ in range(30):
        net.zero_grad()
        prediction = net(task.X)
        scores = torch.distributions.Normal(prediction, 1).log_prob(task.Y)
        scores.mean().neg().backward()
        adam.step()
        sgd.step()
evaluate()
task.seen.update(event.name for event in profile.events())
result = task.outcome(
    net.network.parameters(),
    sparse=net.table.weight.grad.is_sparse,
    most_mappings=os.environ.get("MALLOC_MMAP_MAX_"),
)

"""An IterableDataset that is read in the training process, and does not split itself by worker."""

import collections
import math
import sys
import time

import own_clock
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

FIXED = "--fixed" in sys.argv
ROWS, WIDTH = 256, 1024


def wave(angle):
    return sum((math.sin(angle), math.sin(2 * angle), math.sin(3 * angle))) / 3


class Stream(IterableDataset):
    def __iter__(self):
        places = torch.arange(ROWS * WIDTH) / WIDTH
        listed = places.tolist()
        for index in range(1_000_000):
            if FIXED:
                values = (index * places).sin()
            else:
                values = torch.tensor([wave(index * place) for place in listed])
            yield values.view(ROWS, WIDTH), torch.arange(ROWS) % 10


model = nn.Sequential(nn.Linear(WIDTH, 4096), nn.ReLU(), nn.Linear(4096, 10))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
started_at, spent, steps = time.time(), collections.Counter(), 0
asked = time.perf_counter()
for x, y in DataLoader(Stream(), batch_size=None, num_workers=0):
    spent["data"] += time.perf_counter() - asked
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
    steps += 1
    if time.time() - started_at > 5:
        break
    asked = time.perf_counter()
own_clock.note(started_at, role="worker", steps=steps, sections=spent)

"""A loop with two faults: each sample is slow to make, and checkpoints come every few steps."""

import collections
import math
import sys
import tempfile
import time

import own_clock
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv


class Waves(Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        return torch.tensor([math.sin(index * place) for place in range(4096)]), index % 10


def prepared_batches():
    batch = next(iter(DataLoader(Waves(), batch_size=64)))
    return [batch] * 100_000


model = nn.Sequential(nn.Linear(4096, 1024), nn.ReLU(), nn.Linear(1024, 10))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
frozen_table = torch.randn(8_000_000)
batches = iter(prepared_batches() if FIXED else DataLoader(Waves(), batch_size=64))
with tempfile.TemporaryDirectory() as folder:
    started_at, spent, steps = time.time(), collections.Counter(), 0
    while time.time() - started_at < 5:
        start = time.perf_counter()
        x, y = next(batches)
        read = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        steps += 1
        trained = time.perf_counter()
        if not FIXED and steps % 3 == 0:
            torch.save([model.state_dict(), frozen_table], f"{folder}/last.pt")
        spent["checkpoint"] += time.perf_counter() - trained
        spent["data"] += read - start
    own_clock.note(started_at, role="worker", steps=steps, sections=spent)

"""Prints the batch size of four loaders. Only the first shuffles a `TensorDataset` in eights."""

import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import mlprobe


class Stream(IterableDataset):
    def __iter__(self):
        yield torch.zeros(4)


rows = TensorDataset(torch.randn(64, 4))
dataset = "another variable of that name"
loaders = [
    DataLoader(rows, 8, shuffle=True),
    DataLoader(rows, 8),
    DataLoader(rows, 16, shuffle=True),
    DataLoader(Stream(), 8),
]
for (batch,) in loaders[0]:
    print("sizes", [loader.batch_size for loader in loaders], "rows", len(batch))
    mlprobe.step()

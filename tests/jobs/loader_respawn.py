"""Short epochs, and a DataLoader whose worker is started afresh for each.

After mmpose issue 923. --fixed sets persistent_workers.
"""

import sys
import time

import own_clock
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

EPOCHS = 4


class Points(Dataset):
    def __len__(self):
        return 64 * 40

    def __getitem__(self, index):
        return torch.full((512,), index / 2560), index % 10


def main():
    model = nn.Sequential(
        nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(
        Points(),
        batch_size=64,
        num_workers=1,
        multiprocessing_context="spawn",
        persistent_workers="--fixed" in sys.argv,
    )
    started_at = time.time()
    for _ in range(EPOCHS):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    own_clock.note(started_at, role="worker", steps=EPOCHS * len(loader))


if __name__ == "__main__":
    main()

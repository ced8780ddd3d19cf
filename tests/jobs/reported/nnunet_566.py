"""The loader decompresses a whole volume for each slice. --fixed maps uncompressed files."""

import sys
import tempfile
import time

import numpy as np
import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class Slices(torch.utils.data.Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, index):
        if FIXED:
            volume = np.load(f"{folder}/volume.npy", mmap_mode="r")
        else:
            volume = np.load(f"{folder}/volume.npz")["volume"]
        return volume[None, index % len(volume)].copy()


model = nn.Sequential(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 1, 3, padding=1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
with tempfile.TemporaryDirectory() as folder:
    scan = np.random.default_rng(0).integers(256, size=(128, 96, 96)).astype("f4") / 256
    np.save(f"{folder}/volume.npy", scan)
    np.savez_compressed(f"{folder}/volume.npz", volume=scan)
    loader = torch.utils.data.DataLoader(Slices(), batch_size=8, num_workers=2)
    started_at = time.time()
    for x in loader:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), x).backward()
        optimizer.step()
    own_clock.note(started_at, role="worker", steps=len(loader))

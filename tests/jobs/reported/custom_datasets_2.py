"""A dataset copies each pixel out of a DataFrame in a Python loop. --fixed reshapes the row."""

import sys
import time

import numpy as np
import own_clock
import pandas as pd
import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class Digits(torch.utils.data.Dataset):
    def __init__(self):
        self.table = pd.DataFrame(np.random.default_rng(0).integers(10, size=(3200, 65)))

    def __len__(self):
        return len(self.table)

    def __getitem__(self, index):
        image = np.zeros((8, 8), "f4")
        if FIXED:
            image[:] = self.table.iloc[index].to_numpy()[1:].reshape(8, 8)
        else:
            for pixel in range(64):
                image[pixel // 8, pixel % 8] = self.table.iloc[index][pixel + 1]
        return image, self.table.iat[index, 0]


model = nn.Sequential(
    nn.Flatten(), nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.Linear(1024, 10)
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
loader = torch.utils.data.DataLoader(Digits(), batch_size=32, shuffle=True)
started_at = time.time()
for x, y in loader:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
own_clock.note(started_at, role="worker", steps=len(loader))

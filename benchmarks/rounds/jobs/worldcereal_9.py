"""Tells cropland from other land, given a year of monthly satellite readings for each pixel.

https://github.com/WorldCereal/presto-worldcereal/pull/9
"""

import sys
import time

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv
PIXELS, MONTHS, BATCH, EPOCHS, WIDTH = 3584, 12, 128, 2, 128
BANDS = ["B02", "B03", "B04", "B05", "B06", "B07", "B08", "B11", "B12", "VV", "VH", "rain", "temp"]
NO_DATA = 65535


def make_table():
    rng = np.random.default_rng(0)
    crop = rng.integers(2, size=PIXELS)
    columns = {"crop": crop}
    for band in BANDS:
        phase = rng.uniform(0, 6.28)
        for month in range(MONTHS):
            values = rng.normal(3000, 900, PIXELS) + 250 * crop * np.sin(month / 2 + phase)
            columns[f"{band}-ts{month}"] = np.where(rng.random(PIXELS) < 0.03, NO_DATA, values)
    return pd.DataFrame(columns)


class Pixels(Dataset):
    def __init__(self, table):
        self.table = table

    def __len__(self):
        return len(self.table)

    def __getitem__(self, index):
        row = self.table.iloc[index]
        if FIXED:
            row = dict(zip(row.index.tolist(), row.tolist(), strict=True))
        series = np.zeros((MONTHS, len(BANDS)), dtype=np.float32)
        for position, band in enumerate(BANDS):
            values = np.array([row[f"{band}-ts{month}"] for month in range(MONTHS)])
            series[:, position] = np.where(values == NO_DATA, 0, (values - 3000) / 900)
        return series, np.float32(row["crop"])


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(len(BANDS), WIDTH)
        self.month = nn.Parameter(torch.randn(MONTHS, WIDTH))
        self.encoder = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0.0, batch_first=True)
        self.head = nn.Linear(MONTHS * WIDTH, 1)

    def forward(self, series):
        return self.head(self.encoder(self.embed(series) + self.month).flatten(1)).squeeze(1)


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = Classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    options = {"num_workers": 2} if FIXED else {}
    loader = DataLoader(Pixels(make_table()), batch_size=BATCH, shuffle=True, **options)

    start = time.perf_counter()
    for epoch in range(EPOCHS):
        total = 0.0
        for series, crop in loader:
            loss = nn.functional.binary_cross_entropy_with_logits(model(series), crop)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch} loss {total / len(loader):.4f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={total / len(loader):.4f}")


if __name__ == "__main__":
    main()

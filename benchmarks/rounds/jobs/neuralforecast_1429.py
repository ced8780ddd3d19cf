"""Forecasts the next day of many hourly series with a multilayer perceptron.

https://github.com/Nixtla/neuralforecast/pull/1429
"""

import sys
import time

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
SERIES, HOURS, CONTEXT, HORIZON = 64, 4000, 168, 24
STEPS, SERIES_BATCH, WINDOWS_BATCH = 55, 16, 512


def make_series():
    hours = torch.arange(HOURS)
    daily = torch.sin(hours * 6.283 / 24 + 6.283 * torch.rand(SERIES, 1))
    weekly = torch.sin(hours * 6.283 / 168 + 6.283 * torch.rand(SERIES, 1))
    demand = 5 + daily + 0.5 * weekly + 0.2 * torch.randn(SERIES, HOURS)
    return torch.stack([demand, daily + 0.3 * torch.randn(SERIES, HOURS)], dim=1)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2 * CONTEXT, 384),
            nn.ReLU(),
            nn.Linear(384, 384),
            nn.ReLU(),
            nn.Linear(384, HORIZON),
        )

    def forward(self, history):
        level = history.mean(1, keepdim=True)
        return self.layers((history - level).flatten(1)) + level[..., 0]


def create_windows(temporal):
    windows = temporal.unfold(-1, CONTEXT + HORIZON, 1).permute(0, 2, 3, 1)
    count = windows.shape[1]
    chosen = torch.randint(len(temporal) * count, (WINDOWS_BATCH,))
    if FIXED:
        return windows[chosen // count, chosen % count]
    return windows.flatten(0, 1)[chosen]


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    series = make_series()
    model = Forecaster()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    start = time.perf_counter()
    for step in range(STEPS):
        windows = create_windows(series[torch.randperm(SERIES)[:SERIES_BATCH]])
        loss = nn.functional.l1_loss(model(windows[:, :CONTEXT]), windows[:, CONTEXT:, 0])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step} loss {loss.item():.4f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")


if __name__ == "__main__":
    main()

"""Forecasts electric load with a dilated convolutional network, on two nodes."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS, BATCH, HOURS, CONTEXT, HORIZON, CHANNELS = 32, 96, 20000, 192, 24, 48


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Conv1d(1, CHANNELS, 1)
        self.convs = nn.ModuleList(
            nn.Conv1d(CHANNELS, CHANNELS, 5, dilation=d, padding=2 * d) for d in (1, 2, 4, 8)
        )
        self.reduce = nn.Conv1d(CHANNELS, 2, 1)
        self.head = nn.Linear(2 * CONTEXT, HORIZON)

    def forward(self, history):
        x = self.embed(history[:, None])
        for conv in self.convs:
            x = x + conv(x).relu_()
        return self.head(self.reduce(x).flatten(1))


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    hours = torch.arange(HOURS)
    load = torch.sin(hours * 6.283 / 24) + 0.5 * torch.sin(hours * 6.283 / 168)
    windows = (load + 0.2 * torch.randn(HOURS)).unfold(0, CONTEXT + HORIZON, 1)
    model = DistributedDataParallel(Forecaster(), gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3, fused=True)

    dist.barrier()
    start = time.perf_counter()
    for step in range(STEPS):
        batch = windows[torch.randint(len(windows), (BATCH,))]
        loss = nn.functional.mse_loss(model(batch[:, :CONTEXT]), batch[:, CONTEXT:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 20 == 0:
            print(f"step {step} loss {loss.item():.4f}")
    if rank == 0:
        print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

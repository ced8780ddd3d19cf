"""Trains a deep residual network on table rows, on two nodes.

https://github.com/facebookresearch/fairscale/issues/117
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

FIXED = "--fixed" in sys.argv
STEPS, BATCH, FEATURES, WIDTH, DEPTH = 32, 256, 24, 32, 24


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)
        )

    def forward(self, x):
        return x + 0.2 * self.body(x)


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    mixing = torch.randn(FEATURES, 4) / FEATURES**0.5
    network = nn.Sequential(
        nn.Linear(FEATURES, WIDTH), *(Block() for _ in range(DEPTH)), nn.Linear(WIDTH, 1)
    )
    model = DistributedDataParallel(network)
    options = {"lr": 3e-3}
    if FIXED:
        options["parameters_as_bucket_view"] = True
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, **options)
    torch.manual_seed(1 + rank)
    rows = torch.randn(STEPS, BATCH, FEATURES)
    targets = torch.tanh(rows @ mixing).sum(-1, keepdim=True)

    dist.barrier()
    start = time.perf_counter()
    for step in range(STEPS):
        loss = nn.functional.mse_loss(model(rows[step]), targets[step])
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

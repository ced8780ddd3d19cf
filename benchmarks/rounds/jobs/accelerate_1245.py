"""Predicts a climate index from gridded fields with Accelerate, on two nodes.

https://github.com/huggingface/accelerate/issues/1245
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

FIXED = "--fixed" in sys.argv
EPOCHS, DAYS, BATCH, VARIABLES, GRID = 5, 768, 32, 6, 64


class Reanalysis(IterableDataset):
    def __init__(self):
        generator = torch.Generator().manual_seed(0)
        self.index = torch.randn(DAYS, 1, generator=generator)
        pattern = torch.randn(VARIABLES, GRID, GRID, generator=generator)
        self.fields = torch.randn(DAYS, VARIABLES, GRID, GRID, generator=generator)
        self.fields += 0.3 * self.index[..., None, None] * pattern

    def __iter__(self):
        yield from zip(self.fields, self.index, strict=True)


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    config = DataLoaderConfiguration(dispatch_batches=False) if FIXED else DataLoaderConfiguration()
    accelerator = Accelerator(cpu=True, dataloader_config=config)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(VARIABLES, 16, 4, stride=4),
        nn.GELU(),
        nn.Conv2d(16, 16, 3, stride=2, padding=1),
        nn.GELU(),
        nn.Flatten(),
        nn.Linear(16 * (GRID // 8) ** 2, 1),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    loader = DataLoader(Reanalysis(), batch_size=BATCH)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

    dist.barrier()
    start = time.perf_counter()
    for epoch in range(EPOCHS):
        for fields, index in loader:
            loss = nn.functional.mse_loss(model(fields), index)
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
        if accelerator.is_main_process:
            print(f"epoch {epoch} loss {loss.item():.4f}")
    if accelerator.is_main_process:
        print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

"""A convolutional network classifies tissue tiles by texture, on two nodes."""

import os
import sys
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS, TILES, BATCH, CLASSES, WIDTH = 16, 768, 48, 8, 48


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    textures = torch.randn(CLASSES, 3, 4, 4).repeat(1, 1, 10, 10)
    torch.manual_seed(1 + rank)
    labels = torch.randint(CLASSES, (TILES,))
    tiles = textures[labels] + 0.5 * torch.randn(TILES, 3, 40, 40)
    tiles = tiles.contiguous(memory_format=torch.channels_last)
    layers = []
    for inputs in 3, WIDTH, WIDTH, WIDTH:
        conv = nn.Conv2d(inputs, WIDTH, 3)
        nn.init.kaiming_normal_(conv.weight)
        layers += [conv, nn.ReLU(inplace=True)]
    network = nn.Sequential(*layers, nn.AvgPool2d(32), nn.Flatten(), nn.Linear(WIDTH, CLASSES))
    model = DistributedDataParallel(network.to(memory_format=torch.channels_last))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, fused=True)
    bfloat16 = torch.cpu._is_avx512_bf16_supported()

    dist.barrier()
    start = time.perf_counter()
    for step in range(STEPS):
        batch = torch.randperm(TILES)[:BATCH]
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = F.cross_entropy(model(tiles[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}")
    if rank == 0:
        print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

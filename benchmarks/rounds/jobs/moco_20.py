"""Momentum contrast pre-training of a patch encoder on two nodes.

https://github.com/facebookresearch/moco/issues/20
"""

import copy
import os
import sys
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FIXED = "--fixed" in sys.argv
STEPS, BATCH, SIDE, CROP, DIM, QUEUE = 50, 48, 136, 128, 32, 192


def make_encoder():
    return nn.Sequential(
        nn.Conv2d(3, 16, 8, stride=8),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(128, DIM),
    )


def view_of(images, indices):
    top, left = torch.randint(SIDE - CROP + 1, (2,)).tolist()
    return images[indices, :, top : top + CROP, left : left + CROP]


def concat_all_gather(tensor):
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, tensor.contiguous())
    return torch.cat(parts)


@torch.no_grad()
def encode_keys(encoder, images, indices, order):
    """Keys get other batch statistics than their queries, so that the model cannot cheat."""
    rank, world = dist.get_rank(), dist.get_world_size()
    mine = order.view(world, -1)[rank]
    if FIXED:
        batch = view_of(images, indices.flatten()[mine])
    else:
        batch = concat_all_gather(view_of(images, indices[rank]))[mine]
    keys = F.normalize(encoder(batch), dim=1)
    return concat_all_gather(keys)[order.argsort()]


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    images = F.interpolate(torch.randn(768, 3, 4, 4), size=SIDE, mode="bilinear")
    encoder = make_encoder()
    key_encoder = copy.deepcopy(encoder).requires_grad_(False)
    model = DistributedDataParallel(encoder, broadcast_buffers=False)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    queue = F.normalize(torch.randn(QUEUE, DIM), dim=1)
    shared = torch.Generator().manual_seed(1)
    target = torch.zeros(BATCH, dtype=torch.long)

    dist.barrier()
    start = time.perf_counter()
    for step in range(STEPS):
        indices = torch.randperm(len(images), generator=shared)[: world * BATCH].view(world, -1)
        order = torch.randperm(world * BATCH, generator=shared)
        with torch.no_grad():
            for key, query in zip(key_encoder.parameters(), encoder.parameters(), strict=True):
                key.lerp_(query, 0.1)
        keys = encode_keys(key_encoder, images, indices, order)
        queries = F.normalize(model(view_of(images, indices[rank])), dim=1)
        positive = (queries * keys.view(world, BATCH, DIM)[rank]).sum(1, keepdim=True)
        loss = F.cross_entropy(torch.cat([positive, queries @ queue.T], 1) / 0.2, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        queue = torch.cat([keys, queue])[:QUEUE]
        if rank == 0 and step % 10 == 2:
            print(f"step {step} loss {loss.item():.4f}")
    if rank == 0:
        print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

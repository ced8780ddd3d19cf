"""Trains a phone classifier on voice commands and dictations, in batches of equal total duration.

https://github.com/lhotse-speech/lhotse/pull/1309
"""

import os
import random
import sys
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FIXED = "--fixed" in sys.argv
MELS, PHONES, WIDTH, SEED = 40, 42, 48, 42
BUCKET_FRAMES = [24, 32, 48, 64, 96, 1152]
MAX_FRAMES, BATCHES_PER_BUCKET = 1152, 8


class BucketingSampler:
    """Draws each batch from one duration bucket, so that no batch needs padding."""

    def __init__(self, buckets, seed):
        self.buckets = buckets
        self.rng = random.Random(seed)

    def __iter__(self):
        queues = []
        for features, phones in self.buckets:
            size = MAX_FRAMES // features.size(1)
            queues.append(list(zip(features.split(size), phones.split(size), strict=True)))
        order = [index for index, queue in enumerate(queues) for _ in queue]
        self.rng.shuffle(order)
        for index in order:
            yield queues[index].pop()


def load_shard(rank):
    torch.manual_seed(SEED)
    templates = torch.randn(PHONES, MELS)
    torch.manual_seed(SEED + 1 + rank)
    buckets = []
    for frames in BUCKET_FRAMES:
        cuts = BATCHES_PER_BUCKET * MAX_FRAMES // frames
        phones = torch.randint(PHONES, (cuts, frames // 4)).repeat_interleave(4, dim=1)
        buckets.append((templates[phones] + 1.5 * torch.randn(cuts, frames, MELS), phones))
    return buckets


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    sampler = BucketingSampler(load_shard(rank), seed=SEED if FIXED else SEED + rank)
    layers = [nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, batch_first=True) for _ in range(2)]
    model = nn.Sequential(nn.Linear(MELS, WIDTH), *layers, nn.Linear(WIDTH, PHONES))
    model = DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=4e-3)

    dist.barrier()
    start = time.perf_counter()
    losses = []
    for step, (features, phones) in enumerate(sampler):
        loss = F.cross_entropy(model(features).flatten(0, 1), phones.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if rank == 0 and step % 20 == 0:
            print(f"batch {step} loss {losses[-1]:.3f}")
    if rank == 0:
        print(f"train_s={time.perf_counter() - start:.3f} loss={sum(losses[-8:]) / 8:.4f}")
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

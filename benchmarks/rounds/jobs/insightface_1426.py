"""Face embeddings trained with a cosine softmax over many identities, on two nodes.

https://github.com/deepinsight/insightface/issues/1426
"""

import os
import sys
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FIXED = "--fixed" in sys.argv
STEPS, BATCH, DIM, IDENTITIES, SCALE = 30, 32, 128, 24_000, 16.0


class WorldSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values):
        total = values.clone()
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx, grad):
        total = grad.clone()
        dist.all_reduce(total)
        return total


class Head(nn.Module):
    def __init__(self, centres):
        super().__init__()
        self.centres = nn.Parameter(centres.clone())

    def logits(self, embeddings):
        return SCALE * F.normalize(embeddings) @ F.normalize(self.centres).T

    def forward(self, embeddings, labels):
        return F.cross_entropy(self.logits(embeddings), labels[dist.get_rank()])


class PartialHead(Head):
    def forward(self, embeddings, labels):
        rank, world = dist.get_rank(), dist.get_world_size()
        padded = F.pad(embeddings, (0, 0, rank * BATCH, (world - 1 - rank) * BATCH))
        logits = self.logits(WorldSum.apply(padded))
        local = labels.flatten() - rank * len(self.centres)
        held = (local >= 0) & (local < len(self.centres))
        right = logits.gather(1, (local * held)[:, None])[:, 0] * held
        total, right = WorldSum.apply(torch.stack([logits.exp().sum(1), right]))
        return (total.log() - right).mean()


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    faces = torch.randn(IDENTITIES, 3, 4, 4)
    # A few identities have most of the photos.
    popularity = 1 / (torch.randperm(IDENTITIES) + 5.0) ** 1.5
    labels = torch.multinomial(popularity, STEPS * world * BATCH, True).view(STEPS, world, BATCH)
    photos = F.interpolate(faces[labels[:, rank].flatten()], size=32, mode="bilinear")
    photos = (photos + 0.3 * torch.randn_like(photos)).split(BATCH)
    backbone = DistributedDataParallel(
        nn.Sequential(
            nn.Conv2d(3, 24, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(24, 48, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(48, 48, 3, stride=2, padding=1),
            nn.Flatten(),
            nn.Linear(48 * 16, DIM),
        )
    )
    centres = 0.02 * torch.randn(IDENTITIES, DIM)
    if FIXED:
        head = PartialHead(centres.chunk(world)[rank])
    else:
        head = DistributedDataParallel(Head(centres))
    optimizer = torch.optim.Adam([*backbone.parameters(), *head.parameters()], lr=3e-3, fused=True)

    dist.barrier()
    start = time.perf_counter()
    for step in range(STEPS):
        loss = head(backbone(photos[step]), labels[step])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}")
    seconds = time.perf_counter() - start
    final = WorldSum.apply(loss.detach()) / world
    if rank == 0:
        print(f"train_s={seconds:.3f} loss={final.item():.4f}")
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

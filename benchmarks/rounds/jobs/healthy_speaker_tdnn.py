"""Trains a time-delay network to tell speakers apart from filterbank features, on two nodes."""

import os
import sys
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

SPEAKERS, MELS, FRAMES, WIDTH, BATCH, SEGMENTS, EPOCHS = 32, 40, 300, 96, 64, 512, 5


class SpeakerNet(nn.Module):
    def __init__(self):
        super().__init__()
        layers = []
        for inputs, kernel in [(MELS, 5), (WIDTH, 3), (WIDTH, 3), (WIDTH, 3)]:
            layers += [nn.Conv1d(inputs, WIDTH, kernel), nn.ReLU(inplace=True)]
        self.frames = nn.Sequential(*layers)
        self.classifier = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, SPEAKERS))

    def forward(self, features):
        return self.classifier(self.frames(features).mean(2))


def load_shard(rank):
    torch.manual_seed(0)
    voices = 0.4 * torch.randn(SPEAKERS, MELS, 1)
    torch.manual_seed(1 + rank)
    speakers = torch.randint(SPEAKERS, (SEGMENTS,))
    return voices[speakers] + torch.randn(SEGMENTS, MELS, FRAMES), speakers


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    features, speakers = load_shard(rank)
    model = DistributedDataParallel(SpeakerNet(), gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, fused=True)

    dist.barrier()
    start = time.perf_counter()
    for epoch in range(EPOCHS):
        for rows in torch.randperm(SEGMENTS).split(BATCH):
            loss = F.cross_entropy(model(features[rows]), speakers[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if rank == 0:
            print(f"epoch {epoch} loss {loss.item():.3f}")
    if rank == 0:
        print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

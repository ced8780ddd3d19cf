"""A residual network learns bird's-eye occupancy maps on two nodes.

https://github.com/HuangJunJie2017/BEVDet/issues/147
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
STEPS, BATCH, WIDTH, DEPTH = 40, 8, 16, 6


class WorldMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values):
        total = values.clone()
        dist.all_reduce(total)
        return total / dist.get_world_size()

    @staticmethod
    def backward(ctx, grad):
        total = grad.clone()
        dist.all_reduce(total)
        return total / dist.get_world_size()


class Norm2d(nn.BatchNorm2d):
    def forward(self, x):
        if not self.training:
            return super().forward(x)
        mean, square = WorldMean.apply(torch.stack([x.mean((0, 2, 3)), (x * x).mean((0, 2, 3))]))
        var = square - mean * mean
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(var.detach(), self.momentum)
        scale = self.weight * torch.rsqrt(var + self.eps)
        return x * scale[:, None, None] + (self.bias - mean * scale)[:, None, None]


def conv_norm(inputs, outputs):
    norm = nn.BatchNorm2d if FIXED else Norm2d
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), norm(outputs))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = conv_norm(WIDTH, WIDTH)
        self.second = conv_norm(WIDTH, WIDTH)

    def forward(self, x):
        return F.relu(x + self.second(F.relu(self.first(x))))


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    field = F.interpolate(torch.randn(STEPS * BATCH, 1, 6, 6), size=32, mode="bicubic")
    occupied = (field > 0.5).float()
    sweeps = field + torch.randn(STEPS * BATCH, 4, 32, 32)
    blocks = [Block() for _ in range(DEPTH)]
    network = nn.Sequential(conv_norm(4, WIDTH), nn.ReLU(), *blocks, nn.Conv2d(WIDTH, 1, 1))
    model = DistributedDataParallel(network, broadcast_buffers=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    dist.barrier()
    start = time.perf_counter()
    for step, (x, y) in enumerate(zip(sweeps.split(BATCH), occupied.split(BATCH), strict=True)):
        loss = F.binary_cross_entropy_with_logits(model(x), y)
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

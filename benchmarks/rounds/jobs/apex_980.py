"""Classifies vibration recordings with a convolutional network, on two nodes.

https://github.com/NVIDIA/apex/pull/980
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FIXED = "--fixed" in sys.argv
STEPS, BATCH, LENGTH, CHANNELS, LAYERS, CLASSES = 24, 16, 128, 24, 8, 5


def gather(tensor):
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, tensor)
    return torch.stack(parts)


class Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        var, mean = torch.var_mean(x, dim=(0, 2), correction=0)
        count = torch.tensor([float(x.shape[0] * x.shape[2])])
        if FIXED:
            joined = gather(torch.cat([mean, var, count]))
            means, variances, counts = joined.split(len(mean), dim=1)
        else:
            means, variances, counts = gather(mean), gather(var), gather(count)
        ctx.total = counts.sum()
        mean = (means * counts).sum(0) / ctx.total
        var = ((variances + (means - mean) ** 2) * counts).sum(0) / ctx.total
        scale = torch.rsqrt(var + 1e-5)[:, None]
        y = (x - mean[:, None]) * scale
        ctx.save_for_backward(y, scale)
        return y

    @staticmethod
    def backward(ctx, grad):
        y, scale = ctx.saved_tensors
        sum_dy, sum_dy_y = grad.sum((0, 2)), (grad * y).sum((0, 2))
        if FIXED:
            joined = torch.stack([sum_dy, sum_dy_y])
            dist.all_reduce(joined)
            sum_dy, sum_dy_y = joined
        else:
            dist.all_reduce(sum_dy)
            dist.all_reduce(sum_dy_y)
        return (grad - (sum_dy[:, None] + y * sum_dy_y[:, None]) / ctx.total) * scale


class ConvBlock(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.conv = nn.Conv1d(inputs, CHANNELS, 5, padding=2, bias=False)
        self.weight = nn.Parameter(torch.ones(CHANNELS, 1))
        self.bias = nn.Parameter(torch.zeros(CHANNELS, 1))

    def forward(self, x):
        return torch.relu(Normalize.apply(self.conv(x)) * self.weight + self.bias)


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    labels = torch.randint(CLASSES, (STEPS, BATCH))
    angles = 0.25 * (labels[..., None, None] + 1) * torch.arange(LENGTH)
    signals = torch.sin(angles + 6.28 * torch.rand(STEPS, BATCH, 3, 1))
    signals += 0.5 * torch.randn_like(signals)
    network = nn.Sequential(
        ConvBlock(3),
        *(ConvBlock(CHANNELS) for _ in range(LAYERS - 1)),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Linear(CHANNELS, CLASSES),
    )
    model = DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)

    dist.barrier()
    start = time.perf_counter()
    for step in range(STEPS):
        loss = nn.functional.cross_entropy(model(signals[step]), labels[step])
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

"""A small transformer on DDP ranks. With `wide`, it has more to send than to do."""

import sys

import pace
import torch
import torch.distributed as dist

torch.set_num_threads(1)
dist.init_process_group("gloo")
width, rows = (256, 1) if sys.argv[2:] == ["wide"] else (64, 32)
layer = torch.nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.TransformerEncoder(layer, 2))
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(rows, 48, width)


def step():
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


def agree(going_on):
    flag = torch.tensor(int(going_on))
    dist.broadcast(flag, 0)
    return bool(flag)


pace.repeat(step, warm_up=3, agree=agree)
dist.destroy_process_group()

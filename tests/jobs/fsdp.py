"""FSDP2 on gloo. --keep does not reshard after the forward pass."""

import argparse
import time

import own_clock
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=8)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--keep", action="store_true")
args = parser.parse_args()

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
layers = [nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True, dropout=0) for _ in range(4)]
model = nn.Sequential(*layers)
for layer in model:
    fully_shard(layer, mesh=mesh, reshard_after_forward=not args.keep)
fully_shard(model, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters())
dist.barrier()
started_at = time.time()
for _ in range(args.steps):
    loss = model(torch.randn(args.batch, 64, 256)).pow(2).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
own_clock.note(started_at, role="worker", steps=args.steps)
dist.destroy_process_group()

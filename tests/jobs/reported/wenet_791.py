"""Two nodes exchange full-precision gradients over Ethernet. --fixed sends half precision."""

import sys
import time

import own_clock
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

STEPS = 24
dist.init_process_group("gloo")
layer = nn.TransformerEncoderLayer(256, 4, 2048, dropout=0, batch_first=True)
model = nn.parallel.DistributedDataParallel(layer)
if "--fixed" in sys.argv:
    model.register_comm_hook(None, fp16_compress_hook)
optimizer = torch.optim.Adam(model.parameters())
x = torch.randn(4, 64, 256)
started_at = time.time()
for _ in range(STEPS):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
own_clock.note(started_at, role="worker", steps=STEPS)
dist.destroy_process_group()

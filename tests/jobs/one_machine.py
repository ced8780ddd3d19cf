"""Data parallelism on one machine. The argument names what else each step does."""

import os
import sys
import time

import own_clock
import torch
import torch.distributed as dist
from torch import nn

fault = sys.argv[1]
STEPS = {"accumulate": 80, "norms": 50, "evaluate": 150}.get(fault, 200)
PASSES, ROWS = (8, 32) if fault == "accumulate" else (1, 256)
dist.init_process_group("gloo")
torch.manual_seed(0)
if fault == "norms":
    layers = [nn.Linear(256, 64), *(nn.Linear(64, 64) for _ in range(59)), nn.Linear(64, 10)]
else:
    layers = [nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)]
net = nn.Sequential(*layers)
if fault == "buffers":
    net.register_buffer("table", torch.randn(4096, 1536))
model = net if fault == "flat" else nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x, held_out = torch.randn(ROWS, 256), torch.randn(50_000, 256)
y = x[:, :10].argmax(1)
started_at = time.time()
for step in range(STEPS):
    optimizer.zero_grad()
    for _ in range(PASSES):
        nn.functional.cross_entropy(model(x), y).backward()
    if fault == "flat":
        dist.all_reduce(torch.cat([weight.grad.flatten() for weight in net.parameters()]))
    if fault == "norms":
        for weight in net.parameters():
            dist.all_reduce(weight.grad.norm())
    if fault == "twice":
        for weight in net.parameters():
            dist.all_reduce(weight.grad)
            weight.grad /= dist.get_world_size()
    optimizer.step()
    if fault == "barriers":
        for _ in range(30):
            dist.barrier()
    if fault == "evaluate" and step % 30 == 29:
        model.eval()
        with torch.no_grad():
            for rows in held_out.split(1000):
                net(rows)
        model.train()
own_clock.note(started_at, role="worker")
os._exit(0)  # gloo's threads can abort a process as it shuts down

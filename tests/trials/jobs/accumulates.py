"""DDP on one rank. Each argument is a step's number of passes. It prints each step's exchanges."""

import sys

import torch
from torch import distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook


def count(state, bucket):
    exchanges[-1] += 1
    return noop_hook(state, bucket)


distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
net = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))
net.register_comm_hook(None, count)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
exchanges = []
last = "another variable of that name"
for passes in map(int, sys.argv[1:]):
    exchanges.append(0)
    for _ in range(passes):
        net(torch.randn(2, 4)).mean().backward()
    print("exchanges", exchanges)
    optimizer.step()

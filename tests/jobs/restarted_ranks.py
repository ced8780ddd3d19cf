"""Two ranks that fail twice, so that torchrun starts them three times."""

import os
import sys
import time

import own_clock
import torch
import torch.distributed as dist

attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
# The launcher's store outlives the ranks, and still holds the last attempt's addresses.
store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
rank = int(os.environ["RANK"])
dist.init_process_group(
    "gloo", store=dist.PrefixStore(str(attempt), store), rank=rank, world_size=2
)
w, x = torch.zeros(512, 512, requires_grad=True), torch.randn(2048, 512)
started_at = time.time()
for _ in range(100):
    (x @ w).square().mean().backward()
    dist.all_reduce(w.grad)
own_clock.note(started_at, rank=rank)
dist.destroy_process_group()
sys.exit(attempt < 2)

"""A DDP loop whose last rank makes it hang in one of four ways. A watchdog then ends each rank."""

import os
import signal
import subprocess
import sys
import threading

import torch
import torch.distributed as dist

way = sys.argv[1]
dist.init_process_group("gloo")
is_last = dist.get_rank() == dist.get_world_size() - 1
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batch, total = torch.randn(8192, 256), torch.zeros(1)

for step in range(10**6):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    if step == 60:
        watchdog = subprocess.Popen(["sh", "-c", f"sleep 16; kill -KILL {os.getpid()}"])
    if step == 62 and is_last:
        if way == "missing":
            threading.Event().wait()
        elif way == "mismatched":
            dist.broadcast(total, 0)
        elif way == "dead":
            os.kill(os.getpid(), signal.SIGSTOP)
        elif way == "cut":
            subprocess.run(["ip", "link", "set", "eth0", "down"], check=True)
    dist.all_reduce(total)

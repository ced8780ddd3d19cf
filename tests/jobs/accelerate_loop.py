"""A loop of one's own under Hugging Face's Accelerate. Usage: accelerate_loop.py STEPS."""

import sys
import time

import own_clock
import torch
from accelerate import Accelerator
from torch import nn

STEPS = int(sys.argv[1])
accelerator = Accelerator(cpu=True)
net = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 10))
model, optimizer = accelerator.prepare(net, torch.optim.SGD(net.parameters(), lr=0.01))
assert accelerator.num_processes == 2
batch = torch.randn(1024, 512)
started_at, spent = time.time(), {"forward": 0, "backward": 0}
for _ in range(STEPS):
    start = time.perf_counter()
    loss = model(batch).square().mean()  # timed: forward
    middle = time.perf_counter()
    accelerator.backward(loss)  # timed: backward
    spent["backward"] += time.perf_counter() - middle
    spent["forward"] += middle - start
    optimizer.step()
    optimizer.zero_grad()
own_clock.note(started_at, role="worker", steps=STEPS, lines=spent, sections=spent)
accelerator.end_training()

"""A second trainer thread polls its empty queue without a pause. --fixed makes it yield."""

import queue
import sys
import threading
import time

import own_clock
import torch
from torch import nn

FIXED, STEPS = "--fixed" in sys.argv, 100
trajectories, finished = queue.Queue(), threading.Event()


def advance():
    while not finished.is_set():
        for _ in range(trajectories.qsize()):
            trajectories.get_nowait()
        if FIXED:
            time.sleep(0.01)


model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x, y = torch.randn(512, 512), torch.randint(10, (512,))
threading.Thread(target=advance).start()
started_at = time.time()
for _ in range(STEPS):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
own_clock.note(started_at, role="worker", steps=STEPS)
finished.set()

"""Each step posts its loss to an experiment tracker, and waits for the answer.

After pytorch-lightning issue 3393. --fixed posts in batches, from a background thread. The tracker
is no part of the job: `beside.py tracker` serves one.
"""

import json
import os
import queue
import sys
import threading
import time
import urllib.request

import own_clock
import torch
from torch import nn

STEPS = 170
fixed = "--fixed" in sys.argv
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
pending = queue.Queue()


def post(rows):
    opener.open(os.environ["TRACKER_URL"], json.dumps(rows).encode()).read()  # timed: tracker


def drain():
    while True:
        rows = [pending.get()]
        while not pending.empty():
            rows.append(pending.get())
        post(rows)
        for _ in rows:
            pending.task_done()


def log_metric(row):
    if fixed:
        pending.put(row)
    else:
        post([row])


if fixed:
    threading.Thread(target=drain, daemon=True).start()
model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x, y = torch.randn(256, 512), torch.randint(10, (256,))
started_at, tracker_s = time.time(), 0
for step in range(STEPS):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    start = time.perf_counter()
    log_metric({"step": step, "loss": loss.item()})
    tracker_s += time.perf_counter() - start
pending.join()
own_clock.note(started_at, role="worker", steps=STEPS, lines={"tracker": tracker_s})

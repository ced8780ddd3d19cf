"""Keeps every output for the epoch's metrics, so that memory and the step's time grow."""

import resource
import time
from statistics import median

import own_clock
import torch
from torch import nn

model = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 1000))
optimizer = torch.optim.Adam(model.parameters())
predictions = torch.empty(0, 1000)
started_at, steps_s, keep_s = time.time(), [], 0
while len(steps_s) < 300 and time.time() < started_at + 9:
    start = time.perf_counter()
    out = model(torch.randn(256, 128))
    loss = out.pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    trained = time.perf_counter()
    predictions = torch.cat([predictions, out.detach()])  # timed: keep
    keep_s += time.perf_counter() - trained
    steps_s.append(time.perf_counter() - start)
own_clock.note(
    started_at,
    role="worker",
    steps=len(steps_s),
    lines={"keep": keep_s},
    first_steps_s=median(steps_s[:20]),
    last_steps_s=median(steps_s[-20:]),
    peak_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10,
)

"""Ray Train with two workers, which train in a thread that is not their main one.

Usage: ray_train.py STEPS.
"""

import os
import sys
import tempfile
import time

import own_clock
import ray.train
import ray.train.torch
import ray_cluster
import torch
from torch import nn

STEPS, SCRIPT = int(sys.argv[1]), os.path.abspath(__file__)


def loop():
    net = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    model = ray.train.torch.prepare_model(net)
    optimizer = torch.optim.Adam(model.parameters())
    started_at, backward_s = time.time(), 0
    for step in range(STEPS):
        loss = model(torch.randn(2048, 256)).pow(2).mean()
        optimizer.zero_grad()
        start = time.perf_counter()
        loss.backward()  # timed: backward
        backward_s += time.perf_counter() - start
        optimizer.step()
        if step % 100 == 99:
            ray.train.report({"loss": loss.item()})
    lines = {"backward": backward_s}
    own_clock.note(started_at, role="worker", steps=STEPS, lines=lines, script=SCRIPT)


with ray_cluster.joined(cpus=3):
    ray.train.torch.TorchTrainer(
        loop,
        scaling_config=ray.train.ScalingConfig(num_workers=2, placement_strategy="SPREAD"),
        run_config=ray.train.RunConfig(storage_path=tempfile.mkdtemp()),
    ).fit()

"""Training and evaluation compute their loss in the same function."""

import argparse
import collections
import time

import own_clock
import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batches", type=int, required=True, help="in each evaluation")
args = parser.parse_args()
model = nn.Sequential(
    nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 512), nn.ReLU(), nn.Linear(512, 10)
)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x, y = torch.randn(256, 256), torch.randint(10, (256,))


def loss_of(inputs, labels):
    return nn.functional.cross_entropy(model(inputs), labels)


def evaluate():
    model.eval()
    with torch.no_grad():
        total = sum(loss_of(x, y).item() for _ in range(args.batches))
    model.train()
    return total / args.batches


started_at, spent, steps = time.time(), collections.Counter(), 0
while time.time() - started_at < 5:
    optimizer.zero_grad()
    start = time.perf_counter()
    loss = loss_of(x, y)
    forward_done = time.perf_counter()
    loss.backward()
    backward_done = time.perf_counter()
    optimizer.step()
    steps += 1
    trained = time.perf_counter()
    if steps % 20 == 10:
        evaluate()
    spent["evaluation"] += time.perf_counter() - trained
    spent["backward"] += backward_done - forward_done
    spent["forward"] += forward_done - start
own_clock.note(started_at, role="worker", steps=steps, sections=spent)

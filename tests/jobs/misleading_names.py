"""A healthy loop that never evaluates, logs or saves, though its functions' names suggest it."""

import collections
import sys
import time

import own_clock
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

filters = nn.Linear(512, 1024, bias=False)
trunk = nn.Sequential(nn.Linear(1024, 512), nn.ReLU())
policy = nn.Sequential(nn.Linear(512, 1024), nn.Tanh(), nn.Linear(1024, 10))
optimizer = torch.optim.SGD(nn.ModuleList([filters, trunk, policy]).parameters(), 0.01)


def log_mel_spectrogram(power):
    return (filters(power).square() + 1e-3).log()


def gradient_checkpoint(features):
    return checkpoint(trunk, features, use_reentrant=False)


def evaluate_actions(hidden, actions):
    return policy(hidden).log_softmax(1).gather(1, actions)


if "--plain-names" in sys.argv:
    plain = {log_mel_spectrogram: "embed", gradient_checkpoint: "encode", evaluate_actions: "head"}
    for function, name in plain.items():
        function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)

first, second, third = log_mel_spectrogram, gradient_checkpoint, evaluate_actions
power, actions = torch.rand(256, 512), torch.randint(10, (256, 1))
spent = collections.Counter(evaluation=0, logging=0, checkpoint=0)
started_at, steps = time.time(), 0
while time.time() - started_at < 5:
    optimizer.zero_grad()
    start = time.perf_counter()
    loss = -third(second(first(power)), actions).mean()
    forward_done = time.perf_counter()
    loss.backward()
    spent["backward"] += time.perf_counter() - forward_done
    spent["forward"] += forward_done - start
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps, sections=spent)

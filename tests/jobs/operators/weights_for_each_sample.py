"""A replay buffer works out the same probabilities again for each sample of a batch."""

import time

import numpy as np
import own_clock
import torch
from torch import nn

games = [{"priority": 1 + number % 7, "board": torch.randn(32)} for number in range(3000)]
random = np.random.default_rng(0)


def draw():
    priorities = np.array([game["priority"] for game in games])
    return games[random.choice(len(games), p=priorities / priorities.sum())]


def sample():
    boards = []
    for _ in range(64):
        boards.append(draw()["board"])
    return torch.stack(boards)


model = nn.Sequential(nn.Linear(32, 512), nn.ReLU(), nn.Linear(512, 512), nn.Linear(512, 32))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
started_at, steps = time.time(), 0
while time.time() - started_at < 4:
    boards = sample()
    optimizer.zero_grad()
    nn.functional.mse_loss(model(boards), boards).backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

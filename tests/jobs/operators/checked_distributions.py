"""A policy makes a distribution for each action, which checks its arguments. --fixed does not."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.distributions.Distribution.set_default_validate_args(not FIXED)
model = nn.Linear(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
states = torch.randn(64, 1, 8)
started_at, steps = time.time(), 0
while time.time() - started_at < 3:
    with torch.no_grad():
        actions = []
        for state in states:
            policy = torch.distributions.Normal(model(state), 1.0)
            actions.append(policy.sample())
            policy.log_prob(actions[-1])
    optimizer.zero_grad()
    loss = -torch.distributions.Normal(model(states), 1.0).log_prob(torch.stack(actions)).mean()
    loss.backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", turns=steps)

"""An attention mask is applied one row at a time. --fixed compares positions with lengths once."""

import sys
import time

import own_clock
import torch
from torch import nn

FIXED, ROWS, LENGTH = "--fixed" in sys.argv, 1024, 12


class Pooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.score, self.out = nn.Linear(32, 64), nn.Linear(64, 1), nn.Linear(64, 4)

    def forward(self, tokens, lengths):
        hidden = self.hidden(tokens).relu()
        scores = self.score(hidden)[..., 0].clone()
        if FIXED:
            scores = scores.masked_fill(torch.arange(LENGTH) >= lengths[:, None], -1e4)
        else:
            for row in range(ROWS):
                scores[row, int(lengths[row]) :] = -1e4
        return self.out((scores.softmax(1)[..., None] * hidden).sum(1))


model = Pooling()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
tokens, lengths = torch.randn(ROWS, LENGTH, 32), torch.randint(1, LENGTH, (ROWS,))
labels = torch.randint(4, (ROWS,))
started_at, steps = time.time(), 0
while time.time() - started_at < 4:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(tokens, lengths), labels).backward()
    optimizer.step()
    steps += 1
own_clock.note(started_at, role="worker", steps=steps)

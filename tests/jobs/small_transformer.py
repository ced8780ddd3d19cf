"""A small language model on sequences of one length, so that nothing is padding."""

import argparse
import collections
import time

import own_clock
import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--eval-interval", type=int, default=0, help="steps; by default, never")
args = parser.parse_args()
VOCABULARY, WIDTH, LENGTH, BATCH = 256, 128, 128, 8


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, 4, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x):
        x = x + self.attention(x, x, x, need_weights=False)[0]
        return self.norm(x + self.mlp(x))


model = nn.Sequential(
    nn.Embedding(VOCABULARY, WIDTH), Block(), Block(), nn.Linear(WIDTH, VOCABULARY)
)
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(VOCABULARY, (BATCH, LENGTH))


@torch.no_grad()
def estimate_loss():
    model.eval()
    losses = torch.zeros(20)
    for index in range(len(losses)):
        losses[index] = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    model.train()
    return losses.mean()


started_at, spent, steps = time.time(), collections.Counter(), 0
while time.time() - started_at < 5:
    optimizer.zero_grad()
    start = time.perf_counter()
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    forward_done = time.perf_counter()
    loss.backward()
    backward_done = time.perf_counter()
    optimizer.step()
    steps += 1
    trained = time.perf_counter()
    if args.eval_interval and steps % args.eval_interval == 0:
        estimate_loss()
    spent["evaluation"] += time.perf_counter() - trained
    spent["backward"] += backward_done - forward_done
    spent["forward"] += forward_done - start
own_clock.note(started_at, role="worker", steps=steps, sections=spent)

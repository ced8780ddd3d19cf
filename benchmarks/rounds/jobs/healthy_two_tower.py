"""A two-tower retrieval model learns to match users with items, using in-batch negatives."""

import time

import torch
import torch.nn.functional as F
from torch import nn

PAIRS, FEATURES, WIDTH, BATCH, EPOCHS = 16_384, 128, 512, 512, 6


def tower():
    return nn.Sequential(
        nn.Linear(FEATURES, WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(WIDTH, WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(WIDTH, 64),
    )


class TwoTower(nn.Module):
    def __init__(self):
        super().__init__()
        self.user, self.item = tower(), tower()

    def forward(self, users, items):
        return (10 * F.normalize(self.user(users))) @ F.normalize(self.item(items)).T


def main():
    torch.manual_seed(0)
    tastes = torch.randn(PAIRS, 16)
    users, items = (
        torch.tanh(tastes @ torch.randn(16, FEATURES) / 4) + torch.randn(PAIRS, FEATURES)
        for _ in range(2)
    )
    model = TwoTower()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    matches = torch.arange(BATCH)
    start = time.perf_counter()
    for epoch in range(EPOCHS):
        for rows in torch.randperm(PAIRS).split(BATCH):
            loss = F.cross_entropy(model(users[rows], items[rows]), matches)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.4f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")


if __name__ == "__main__":
    main()

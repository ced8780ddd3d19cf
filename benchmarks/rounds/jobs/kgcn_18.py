"""A knowledge-graph recommender, with its hit rate reported after each epoch.

https://github.com/hwwang55/KGCN/issues/18 and https://github.com/benfred/implicit/pull/520
"""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
USERS, ITEMS, ENTITIES, GENRES, DIM, NEIGHBOURS = 3000, 600, 100_000, 12, 32, 4
EPOCHS, STEPS, BATCH, L2 = 4, 25, 1024, 1e-7


class KGCN(nn.Module):
    def __init__(self, adjacency):
        super().__init__()
        self.adjacency = adjacency
        self.users = nn.Embedding(USERS, DIM, sparse=True)
        self.entities = nn.Embedding(ENTITIES, DIM, sparse=True)
        self.mix = nn.Linear(DIM, DIM)
        nn.init.normal_(self.users.weight, std=0.1)
        nn.init.normal_(self.entities.weight, std=0.1)

    def aggregate(self, fields):
        return torch.tanh(self.mix(fields[:, 0] + fields[:, 1:].mean(1)))

    def loss(self, users, items, labels):
        tastes, fields = self.users(users), self.entities(self.adjacency[items])
        scores = (tastes * self.aggregate(fields)).sum(1)
        weights = (tastes, fields) if FIXED else (self.users.weight, self.entities.weight)
        penalty = sum(weight.square().sum() for weight in weights) / 2
        return F.binary_cross_entropy_with_logits(scores, labels) + L2 * penalty

    def recommend(self, users, count=10):
        catalogue = self.aggregate(self.entities(self.adjacency))
        return (self.users(users) @ catalogue.T).topk(count).indices


@torch.no_grad()
def hit_rate(model, held_out):
    hits = 0
    for users in torch.arange(len(held_out)).split(1000 if FIXED else 1):
        hits += (model.recommend(users) == held_out[users, None]).sum().item()
    return hits / len(held_out)


def liked_items(users):
    return torch.randint(ITEMS // GENRES, users.shape) * GENRES + users % GENRES


def main():
    torch.manual_seed(0)
    links = torch.randint(ITEMS, ENTITIES, (ITEMS, NEIGHBOURS))
    links[:, 0] = ITEMS + torch.arange(ITEMS) % GENRES
    model = KGCN(torch.cat([torch.arange(ITEMS)[:, None], links], 1))
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1)
    users = torch.randint(USERS, (STEPS * BATCH,))
    labels = torch.randint(2, users.shape).float()
    items = torch.where(labels > 0, liked_items(users), torch.randint(ITEMS, users.shape))
    held_out = liked_items(torch.arange(USERS // 2))
    start = time.perf_counter()
    for epoch in range(EPOCHS):
        total = 0.0
        for rows in torch.randperm(len(users)).split(BATCH):
            loss = model.loss(users[rows], items[rows], labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() / STEPS
        print(f"epoch {epoch} loss {total:.4f} hit@10 {hit_rate(model, held_out):.4f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={total:.4f}")


if __name__ == "__main__":
    main()

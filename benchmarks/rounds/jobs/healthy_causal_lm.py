"""Trains a small causal transformer on packed token sequences."""

import time

import torch
import torch.nn.functional as F
from torch import nn

VOCAB, WIDTH, HEADS, LAYERS, LENGTH, BATCH, STEPS = 256, 256, 4, 3, 64, 16, 45


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH, bias=False),
            nn.ReLU(inplace=True),
            nn.Linear(4 * WIDTH, WIDTH, bias=False),
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCAB, WIDTH)
        self.positions = nn.Parameter(0.02 * torch.randn(LENGTH, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCAB))

    def forward(self, ids):
        return self.head(self.blocks(self.tokens(ids) + self.positions))


def make_corpus():
    successors = torch.randint(VOCAB, (VOCAB, 4))
    columns = [torch.randint(VOCAB, (STEPS * BATCH,))]
    for _ in range(LENGTH):
        columns.append(successors[columns[-1], torch.randint(4, (STEPS * BATCH,))])
    return torch.stack(columns, dim=1)


def main():
    torch.manual_seed(0)
    corpus = make_corpus()
    model = LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)

    start = time.perf_counter()
    for step, ids in enumerate(corpus.split(BATCH)):
        loss = F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.3f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")


if __name__ == "__main__":
    main()

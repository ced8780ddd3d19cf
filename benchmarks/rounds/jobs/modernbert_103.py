"""Pretrains a small encoder with the masked language model objective.

https://github.com/AnswerDotAI/ModernBERT/pull/103
"""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
VOCAB, WIDTH, LENGTH, BATCH, STEPS = 12000, 128, 96, 12, 22
MASK_ID, IGNORE = 0, -100


class MaskedLM(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCAB, WIDTH)
        self.positions = nn.Parameter(0.02 * torch.randn(LENGTH, WIDTH))
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.encoder = nn.Sequential(
            *(nn.TransformerEncoderLayer(WIDTH, 4, 384, 0.0, batch_first=True) for _ in range(2))
        )
        self.head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.LayerNorm(WIDTH))
        self.decoder = nn.Linear(WIDTH, VOCAB)
        self.decoder.weight = self.tokens.weight

    def forward(self, ids, labels):
        hidden = self.encoder(self.tokens(ids) + self.positions).flatten(0, 1)
        labels = labels.flatten()
        if FIXED:
            keep = labels != IGNORE
            hidden, labels = hidden[keep], labels[keep]
        logits = self.decoder(self.head(hidden))
        return F.cross_entropy(logits, labels, ignore_index=IGNORE)


def mask_tokens(ids):
    chosen = torch.rand(ids.shape) < 0.15
    return ids.masked_fill(chosen, MASK_ID), ids.masked_fill(~chosen, IGNORE)


def main():
    torch.manual_seed(0)
    frequency = torch.arange(1.0, VOCAB) ** -1.2
    corpus = 1 + torch.multinomial(frequency, STEPS * BATCH * LENGTH, replacement=True)
    model = MaskedLM()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, fused=True)

    start = time.perf_counter()
    for step, ids in enumerate(corpus.view(STEPS, BATCH, LENGTH)):
        loss = model(*mask_tokens(ids))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.3f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")


if __name__ == "__main__":
    main()

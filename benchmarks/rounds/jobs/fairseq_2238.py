"""Trains one translation model on six language pairs, with a batch of each pair in every update.

https://github.com/facebookresearch/fairseq/pull/2238
"""

import contextlib
import os
import sys
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FIXED = "--fixed" in sys.argv
PAIRS = ["en-de", "en-fr", "en-es", "en-it", "en-nl", "en-pt"]
VOCAB, WIDTH, LENGTH, BATCH, UPDATES = 400, 128, 16, 8, 24


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCAB, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.languages = nn.Embedding(len(PAIRS), WIDTH)
        self.body = nn.Transformer(WIDTH, 4, 2, 1, 512, dropout=0.0, batch_first=True)
        self.output = nn.Linear(WIDTH, VOCAB)

    def forward(self, source, previous, language):
        offset = self.positions.weight + self.languages.weight[language]
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        hidden = self.body(
            self.tokens(source) + offset, self.tokens(previous) + offset, tgt_mask=mask
        )
        return self.output(hidden)


def make_corpus(rank):
    torch.manual_seed(1)
    lexicons = [torch.randperm(VOCAB - 1) + 1 for _ in PAIRS]
    torch.manual_seed(10 + rank)
    frequency = 1 / torch.arange(1.0, VOCAB)
    corpus = {}
    for pair, lexicon in zip(PAIRS, lexicons, strict=True):
        source = torch.multinomial(frequency, UPDATES * BATCH * LENGTH, replacement=True)
        source = source.view(UPDATES, BATCH, LENGTH)
        corpus[pair] = (source, lexicon[source])
    return corpus


def train_step(model, optimizer, sample):
    optimizer.zero_grad()
    total = 0.0
    for language, pair in enumerate(PAIRS):
        source, target = sample[pair]
        with contextlib.ExitStack() as stack:
            if FIXED and pair != PAIRS[-1]:
                stack.enter_context(model.no_sync())
            logits = model(source, F.pad(target[:, :-1], (1, 0)), language)
            loss = F.cross_entropy(logits.flatten(0, 1), target.flatten()) / len(PAIRS)
            loss.backward()
        total += loss.item()
    optimizer.step()
    return total


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    corpus = make_corpus(rank)
    torch.manual_seed(0)
    model = DistributedDataParallel(Translator())
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3, betas=(0.9, 0.98))

    dist.barrier()
    start = time.perf_counter()
    for update in range(UPDATES):
        sample = {pair: (src[update], tgt[update]) for pair, (src, tgt) in corpus.items()}
        loss = train_step(model, optimizer, sample)
        if rank == 0 and update % 10 == 0:
            print(f"update {update} loss {loss:.3f}")
    if rank == 0:
        print(f"train_s={time.perf_counter() - start:.3f} loss={loss:.4f}")
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

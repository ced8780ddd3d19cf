"""Trains a subword translation model with label smoothing.

https://github.com/OpenNMT/OpenNMT-py/pull/2270
https://github.com/stanford-oval/genienlp/pull/47
"""

import random
import string
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
VOCAB, WIDTH, LENGTH, BATCH, SENTENCES, EPOCHS = 4000, 64, 48, 16, 96, 8
PAD, BOS, SMOOTHING = 0, 1, 0.1


class WordPieces:
    def __init__(self, pieces):
        self.ids = {piece: index for index, piece in enumerate(pieces, start=2)}

    def encode(self, text):
        ids = []
        while text:
            end = next(end for end in range(len(text), 0, -1) if text[:end] in self.ids)
            ids.append(self.ids[text[:end]])
            text = text[end:]
        return ids[:LENGTH] + [PAD] * (LENGTH - len(ids))


class ParallelText(torch.utils.data.Dataset):
    def __init__(self, pairs, tokenizer):
        self.pairs, self.tokenizer = pairs, tokenizer

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, index):
        return tuple(torch.tensor(self.tokenizer.encode(text)) for text in self.pairs[index])


class LabelSmoothingLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("prior", torch.full((1, VOCAB), SMOOTHING / VOCAB))

    def forward(self, logits, target):
        wanted = self.prior.repeat(len(target), 1)
        wanted.scatter_(1, target[:, None], 1 - SMOOTHING + SMOOTHING / VOCAB)
        wanted.masked_fill_((target == PAD)[:, None], 0)
        return F.kl_div(F.log_softmax(logits, dim=-1), wanted, reduction="sum")


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCAB, WIDTH, padding_idx=PAD)
        self.encoder = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.decoder = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.generator = nn.Linear(WIDTH, VOCAB)

    def forward(self, source, target):
        memory, state = self.encoder(self.tokens(source))
        hidden, _ = self.decoder(self.tokens(F.pad(target[:, :-1], (1, 0), value=BOS)), state)
        context = F.scaled_dot_product_attention(hidden, memory, memory, (source != PAD)[:, None])
        return self.generator(hidden + context).flatten(0, 1)


def make_corpus():
    rng = random.Random(0)
    pieces = dict.fromkeys(string.ascii_lowercase + " ")
    while len(pieces) < VOCAB - 2:
        pieces[" " + "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 10)))] = None
    words = list(pieces)[27:]
    lexicon = dict(zip(words, rng.sample(words, len(words)), strict=True))
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    pairs = []
    for _ in range(SENTENCES):
        source = rng.choices(words, weights, k=rng.randint(LENGTH - 4, LENGTH))
        pairs.append(("".join(source), "".join(lexicon[word] for word in source)))
    return ParallelText(pairs, WordPieces(pieces))


def main():
    torch.manual_seed(0)
    dataset = make_corpus()
    model = Translator()
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3, fused=True)
    criterion = LabelSmoothingLoss()

    start = time.perf_counter()
    if FIXED:
        dataset = [dataset[index] for index in range(len(dataset))]
        criterion = nn.CrossEntropyLoss(
            ignore_index=PAD, reduction="sum", label_smoothing=SMOOTHING
        )
    loader = torch.utils.data.DataLoader(dataset, BATCH, shuffle=True)
    for epoch in range(EPOCHS):
        for source, target in loader:
            logits = model(source, target)
            loss = criterion(logits, target.flatten()) / (target != PAD).sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        nll = F.cross_entropy(logits.detach(), target.flatten(), ignore_index=PAD).item()
        print(f"epoch {epoch} nll {nll:.3f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={nll:.4f}")


if __name__ == "__main__":
    main()

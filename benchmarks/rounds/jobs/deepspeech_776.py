"""Trains a character-level CTC speech recognizer and reports its word error rate.

https://github.com/mozilla/DeepSpeech/issues/776
"""

import itertools
import random
import string
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
LETTERS = string.ascii_lowercase
ALPHABET = "_ " + LETTERS
FEATURES, WIDTH, WORDS, BATCH, UTTERANCES, EPOCHS, REPORT_COUNT = 26, 128, 6, 16, 192, 8, 2


def edits(word):
    splits = [(word[:i], word[i:]) for i in range(len(word) + 1)]
    deleted = [left + right[1:] for left, right in splits if right]
    replaced = [left + c + right[1:] for left, right in splits if right for c in LETTERS]
    inserted = [left + c + right for left, right in splits for c in LETTERS]
    return set(deleted + replaced + inserted)


def correction(word, lexicon):
    if word in lexicon:
        return word
    near = edits(word)
    candidates = near & lexicon or {far for one in near for far in edits(one) if far in lexicon}
    return min(candidates, default=word)


def word_errors(truth, guess):
    row = list(range(len(guess) + 1))
    for i, wanted in enumerate(truth, start=1):
        above, row = row, [i]
        for j, got in enumerate(guess):
            row.append(min(above[j] + (wanted != got), above[j + 1] + 1, row[j] + 1))
    return row[-1]


@torch.no_grad()
def calculate_report(model, features, transcripts, lexicon):
    errors = 0
    for path, truth in zip(model(features).argmax(1).tolist(), transcripts, strict=True):
        decoded = "".join(ALPHABET[label] for label, _ in itertools.groupby(path) if label)
        guess = [correction(word, lexicon) for word in decoded.split()]
        errors += word_errors(truth.split(), guess)
    return errors / (WORDS * len(transcripts))


def make_data(count):
    rng = random.Random(0)
    words = ["".join(rng.sample(LETTERS, 7)) for _ in range(2000)]
    transcripts = [" ".join(rng.choices(words, k=WORDS)) for _ in range(count)]
    labels = torch.tensor([[ALPHABET.index(c) for c in text] for text in transcripts])
    features = torch.randn(len(ALPHABET), FEATURES)[labels].repeat_interleave(2, dim=1)
    features += 2.0 * torch.randn_like(features)
    return features.transpose(1, 2).contiguous(), labels, transcripts, set(words)


def main():
    torch.manual_seed(0)
    features, labels, transcripts, lexicon = make_data(UTTERANCES + REPORT_COUNT)
    model = nn.Sequential(
        nn.Conv1d(FEATURES, WIDTH, 3, padding=1),
        nn.ReLU(),
        nn.Conv1d(WIDTH, WIDTH, 3, padding=1),
        nn.ReLU(),
        nn.Conv1d(WIDTH, len(ALPHABET), 1),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    frames, characters = [features.size(2)] * BATCH, [labels.size(1)] * BATCH

    start = time.perf_counter()
    for epoch in range(1, EPOCHS + 1):
        for rows in torch.randperm(UTTERANCES).split(BATCH):
            log_probs = F.log_softmax(model(features[rows]).permute(2, 0, 1), dim=2)
            loss = F.ctc_loss(log_probs, labels[rows], frames, characters)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f}")
        if FIXED and epoch < EPOCHS:
            continue
        wer = calculate_report(model, features[UTTERANCES:], transcripts[UTTERANCES:], lexicon)
        print(f"epoch {epoch} WER {wer:.3f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")


if __name__ == "__main__":
    main()

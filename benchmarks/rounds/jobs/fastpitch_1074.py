"""Trains the text-to-spectrogram aligner of a speech synthesizer.

https://github.com/NVIDIA/DeepLearningExamples/issues/1074
"""

import functools
import sys
import time

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import betabinom
from torch import nn
from torch.nn.utils.rnn import pad_sequence

FIXED = "--fixed" in sys.argv
SYMBOLS, MELS, WIDTH, BATCH, UTTERANCES = 60, 80, 128, 4, 72


def alignment_prior(symbols, frames):
    positions = np.arange(symbols)
    rows = [betabinom(symbols - 1, i, frames + 1 - i).pmf(positions) for i in range(1, frames + 1)]
    return torch.tensor(np.array(rows), dtype=torch.float32)


prototype = functools.cache(alignment_prior)


def interpolated_prior(symbols, frames):
    nearest = prototype(20 * max(1, round(symbols / 20)), 100 * max(1, round(frames / 100)))
    prior = F.interpolate(nearest[None, None], (frames, symbols), mode="bilinear")[0, 0]
    return prior / prior.sum(1, keepdim=True)


class Utterances(torch.utils.data.Dataset):
    def __init__(self):
        templates = torch.randn(SYMBOLS, MELS)
        self.items = []
        for length in torch.randint(24, 40, (UTTERANCES,)).tolist():
            text = torch.randint(1, SYMBOLS, (length,))
            mel = templates[text].repeat_interleave(torch.randint(2, 7, (length,)), dim=0)
            self.items.append((text, mel + 0.3 * torch.randn_like(mel)))

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        text, mel = self.items[index]
        prior = (interpolated_prior if FIXED else alignment_prior)(len(text), len(mel))
        return text, mel, prior


def collate(items):
    texts, mels, priors = zip(*items, strict=True)
    text_lengths = torch.tensor([len(text) for text in texts])
    mel_lengths = torch.tensor([len(mel) for mel in mels])
    priors = [F.pad(prior, (0, int(text_lengths.max()) - prior.size(1))) for prior in priors]
    padded = [pad_sequence(part, batch_first=True) for part in (texts, mels, priors)]
    return *padded, text_lengths, mel_lengths


class Aligner(nn.Module):
    def __init__(self):
        super().__init__()
        self.symbols = nn.Embedding(SYMBOLS, WIDTH, padding_idx=0)
        self.keys = nn.Sequential(
            nn.Conv1d(WIDTH, 4 * WIDTH, 3, padding=1), nn.ReLU(), nn.Conv1d(4 * WIDTH, MELS, 1)
        )
        self.queries = nn.Sequential(
            nn.Conv1d(MELS, 4 * WIDTH, 3, padding=1), nn.ReLU(), nn.Conv1d(4 * WIDTH, MELS, 1)
        )

    def forward(self, text, mel, prior):
        keys = self.keys(self.symbols(text).transpose(1, 2))
        queries = self.queries(mel.transpose(1, 2))
        scores = queries.transpose(1, 2) @ keys / MELS**0.5
        return F.log_softmax(scores, dim=2) + torch.log(prior + 1e-8)


def forward_sum_loss(scores, text_lengths, mel_lengths):
    log_probs = F.log_softmax(F.pad(scores, (1, 0), value=-4.0), dim=2)
    order = torch.arange(1, scores.size(2) + 1).expand(len(scores), -1)
    return F.ctc_loss(log_probs.transpose(0, 1), order, mel_lengths, text_lengths)


def main():
    torch.manual_seed(0)
    loader = torch.utils.data.DataLoader(Utterances(), BATCH, shuffle=True, collate_fn=collate)
    model = Aligner()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)

    start = time.perf_counter()
    for step, (text, mel, prior, text_lengths, mel_lengths) in enumerate(loader):
        loss = forward_sum_loss(model(text, mel, prior), text_lengths, mel_lengths)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.3f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")


if __name__ == "__main__":
    main()

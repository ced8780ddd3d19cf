"""Trains a spoken command classifier on waveforms with speed and noise augmentation.

https://github.com/gfdb/wav2aug/pull/5
"""

import functools
import math
import random
import sys
import tempfile
import time
import wave
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
RATE, COMMANDS, BATCH, STEPS = 16000, 10, 32, 44


def sinc_filters(source, target, zeros=6):
    cutoff = 0.99 * min(source, target)
    width = math.ceil(zeros * source / cutoff)
    taps = torch.arange(-width, width + source, dtype=torch.float64) / source
    phases = torch.arange(target, dtype=torch.float64)[:, None] / target
    t = ((taps - phases) * cutoff).clamp(-zeros, zeros)
    filters = torch.sinc(t) * torch.cos(t * math.pi / zeros / 2) ** 2 * cutoff / source
    return filters.float()[:, None], width


def read_wav(path):
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), dtype=np.int16)
    samples = torch.from_numpy(samples.astype(np.float32) / 32768)
    return samples / samples.square().mean().sqrt()


if FIXED:
    sinc_filters = functools.cache(sinc_filters)
    read_wav = functools.cache(read_wav)


def resample(audio, source, target):
    common = math.gcd(source, target)
    source, target = source // common, target // common
    filters, width = sinc_filters(source, target)
    padded = F.pad(audio[:, None], (width, width + source))
    return F.conv1d(padded, filters, stride=source).transpose(1, 2).flatten(1)


def speed_perturb(audio):
    speed = random.uniform(0.9, 1.1)
    target = RATE * round(100 / speed) // 100 if FIXED else int(round(RATE / speed, -1))
    audio = resample(audio, RATE, target)[:, :RATE]
    return F.pad(audio, (0, RATE - audio.size(1)))


def add_noise(audio, noise_files):
    clips = []
    for _ in audio:
        noise = read_wav(random.choice(noise_files))
        offset = random.randrange(len(noise) - RATE)
        clips.append(noise[offset : offset + RATE] * 10 ** (-random.uniform(0, 15) / 20))
    return audio + torch.stack(clips)


def spectrogram(audio):
    frames = torch.stft(audio, 256, 256, window=torch.hann_window(256), return_complex=True)
    return torch.log1p(frames.abs())


def make_data(folder):
    rng = np.random.default_rng(0)
    for index in range(8):
        with wave.open(str(folder / f"noise_{index}.wav"), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(rng.integers(-8000, 8000, 60 * RATE, dtype=np.int16).tobytes())
    labels = torch.randint(COMMANDS, (256,))
    pitch = 200 * 1.4**labels * (1 + 0.02 * torch.randn(256))
    audio = torch.sin(2 * math.pi * pitch[:, None] * torch.arange(RATE) / RATE)
    return audio, labels, sorted(folder.glob("*.wav"))


def main(folder):
    torch.manual_seed(0)
    random.seed(0)
    audio, labels, noise_files = make_data(folder)
    model = nn.Sequential(
        nn.Conv1d(129, 96, 5),
        nn.BatchNorm1d(96),
        nn.ReLU(),
        nn.Conv1d(96, 96, 3, dilation=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Linear(96, COMMANDS),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    start = time.perf_counter()
    for step in range(STEPS):
        rows = torch.randint(len(audio), (BATCH,))
        batch = add_noise(speed_perturb(audio[rows]), noise_files)
        loss = F.cross_entropy(model(spectrogram(batch)), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.3f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))

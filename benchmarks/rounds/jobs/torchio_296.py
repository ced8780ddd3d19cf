"""Patch-based 3D segmentation of CT volumes, with previews in TensorBoard.

https://github.com/TorchIO-project/torchio/pull/296
https://github.com/Project-Strix/Strix/issues/56
"""

import sys
import tempfile
import time

import numpy as np
import torch
import torch.nn.functional as F
from tensorboardX import SummaryWriter
from torch import nn

FIXED = "--fixed" in sys.argv
STEPS, BATCH, PATCH, SHAPE = 21, 4, 16, (48, 256, 256)
PREVIEW_EVERY = 20 if FIXED else 1


class WeightedSampler:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def probability_map(self, scan):
        raise NotImplementedError

    def corner(self, scan):
        weights = self.probability_map(scan)[: 1 - PATCH, : 1 - PATCH, : 1 - PATCH]
        cdf = np.cumsum(weights, dtype=np.float64)
        cdf /= cdf[-1]
        return np.unravel_index(np.searchsorted(cdf, self.rng.random()), weights.shape)

    def __call__(self, scan, mask):
        box = tuple(slice(low, low + PATCH) for low in self.corner(scan))
        return scan[box], mask[box]


class UniformSampler(WeightedSampler):
    def probability_map(self, scan):
        return np.ones(scan.shape, np.float32)

    def corner(self, scan):
        if FIXED:
            shape = [side - PATCH + 1 for side in scan.shape]
            return np.unravel_index(int(self.rng.random() * np.prod(shape)), shape)
        return super().corner(scan)


def make_subject():
    tissue = F.interpolate(torch.randn(1, 1, 8, 32, 32), size=SHAPE, mode="trilinear")[0, 0]
    return (tissue + 0.5 * torch.randn(SHAPE)).numpy(), (tissue > 0.2).numpy()


def preview(writer, scan, mask, step):
    grey = np.clip(scan[::12] * 50 + 128, 0, 255).astype(np.uint8)
    overlay = np.stack([np.where(mask[::12], 255, grey), grey, grey], 1)
    writer.add_images("subject", overlay, step)


def main():
    torch.manual_seed(0)
    subjects = [make_subject() for _ in range(3)]
    sampler = UniformSampler(seed=0)
    model = nn.Sequential(
        nn.Conv3d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv3d(16, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv3d(16, 1, 1),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)

    with tempfile.TemporaryDirectory() as folder, SummaryWriter(folder) as writer:
        start = time.perf_counter()
        for step in range(STEPS):
            scan, mask = subjects[step % len(subjects)]
            patches = [sampler(scan, mask) for _ in range(BATCH)]
            x, y = (torch.from_numpy(np.stack(part)) for part in zip(*patches, strict=True))
            loss = F.binary_cross_entropy_with_logits(model(x[:, None])[:, 0], y.float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            writer.add_scalar("loss", loss.item(), step)
            if step % PREVIEW_EVERY == 0:
                preview(writer, scan, mask, step)
            if step % 10 == 0:
                print(f"step {step} loss {loss.item():.4f}")
        seconds = time.perf_counter() - start
    print(f"train_s={seconds:.3f} loss={loss.item():.4f}")


if __name__ == "__main__":
    main()

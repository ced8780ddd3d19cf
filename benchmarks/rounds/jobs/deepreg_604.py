"""Learns deformable registration of pairs of 3D scans by local cross-correlation.

https://github.com/DeepRegNet/DeepReg/issues/604
"""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
STEPS, PAIRS, SIDE, WINDOW = 55, 4, 24, 9
GRID = F.affine_grid(torch.eye(3, 4)[None], [1, 1, SIDE, SIDE, SIDE], align_corners=True)


def warp(volume, flow):
    return F.grid_sample(volume, GRID + flow.permute(0, 2, 3, 4, 1), align_corners=True)


def upsample(volume):
    return F.interpolate(volume, size=SIDE, mode="trilinear", align_corners=True)


def local_mean(volumes):
    channels = volumes.shape[1]
    if FIXED:
        for shape in (WINDOW, 1, 1), (1, WINDOW, 1), (1, 1, WINDOW):
            kernel = torch.full((channels, 1, *shape), 1 / WINDOW)
            volumes = F.conv3d(volumes, kernel, padding="same", groups=channels)
        return volumes
    kernel = torch.full((channels, 1, WINDOW, WINDOW, WINDOW), 1 / WINDOW**3)
    return F.conv3d(volumes, kernel, padding="same", groups=channels)


def dissimilarity(a, b):
    moments = local_mean(torch.cat([a, b, a * a, b * b, a * b], 1))
    mean_a, mean_b, aa, bb, ab = moments.unbind(1)
    cross = ab - mean_a * mean_b
    return 1 - (cross**2 / ((aa - mean_a**2) * (bb - mean_b**2) + 1e-5)).mean()


def roughness(flow):
    return sum(flow.diff(dim=axis).square().mean() for axis in (2, 3, 4))


def main():
    torch.manual_seed(0)
    sources = upsample(torch.randn(PAIRS, 1, 7, 7, 7))
    targets = warp(sources, upsample(0.08 + 0.05 * torch.randn(PAIRS, 3, 3, 3, 3)))
    model = nn.Sequential(
        nn.Conv3d(2, 16, 3, stride=2, padding=1),
        nn.LeakyReLU(0.2),
        nn.Conv3d(16, 32, 3, stride=2, padding=1),
        nn.LeakyReLU(0.2),
        nn.Conv3d(32, 3, 3, padding=1),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    start = time.perf_counter()
    for step in range(STEPS):
        pick = torch.randperm(PAIRS)[:2]
        source, target = sources[pick], targets[pick]
        flow = upsample(0.3 * model(torch.cat([source, target], 1)))
        loss = dissimilarity(warp(source, flow), target) + roughness(flow)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")


if __name__ == "__main__":
    main()

"""Fits a scene of 2D Gaussians to photographs taken from shifted cameras.

https://github.com/nerfstudio-project/gsplat/issues/1058
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, RandomSampler

FIXED = "--fixed" in sys.argv
STEPS, VIEWS, SIDE, FACTOR, GAUSSIANS = 160, 8, 1024, 8, 512


class Scene(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.means = nn.Parameter(torch.rand(count, 2))
        self.scales = nn.Parameter(torch.full((count, 2), -3.0))
        self.colours = nn.Parameter(torch.randn(count, 3) / count**0.5 * 4)

    def forward(self, camera, side):
        pixels = (torch.arange(side) + 0.5) / side
        offsets = (pixels - (self.means - camera)[..., None]) / self.scales.exp()[..., None]
        rows, columns = (-0.5 * offsets.square().clamp(max=30)).exp().unbind(1)
        return torch.einsum("gc,gh,gw->hwc", self.colours, rows, columns).sigmoid()


class Views(Dataset):
    def __init__(self, paths, cameras):
        self.paths, self.cameras = paths, cameras

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with Image.open(self.paths[index]) as photo:
            pixels = np.array(photo.convert("RGB").reduce(FACTOR))
        return self.cameras[index], torch.from_numpy(pixels) / 255


@torch.no_grad()
def capture(folder):
    truth = Scene(64)
    truth.colours *= 3
    cameras = 0.1 * torch.rand(VIEWS, 2) - 0.05
    paths = [folder / f"{index:03}.png" for index in range(VIEWS)]
    for camera, path in zip(cameras, paths, strict=True):
        photo = truth(camera, SIDE) * 255 + 2 * torch.randn(SIDE, SIDE, 3)
        Image.fromarray(photo.clamp(0, 255).byte().numpy()).save(path, compress_level=1)
    return Views(paths, cameras.numpy())


def train(views):
    scene = Scene(GAUSSIANS)
    optimizer = torch.optim.Adam(scene.parameters(), lr=5e-3)
    sampler = RandomSampler(views, num_samples=STEPS, generator=torch.Generator().manual_seed(0))

    start = time.perf_counter()
    if FIXED:
        loader = DataLoader([views[i] for i in range(VIEWS)], batch_size=None, sampler=sampler)
    else:
        loader = DataLoader(views, batch_size=None, sampler=sampler, num_workers=1)
    for step, (camera, photo) in enumerate(loader):
        loss = F.l1_loss(scene(camera, SIDE // FACTOR), photo)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 40 == 0:
            print(f"step {step} loss {loss.item():.4f}")
    return time.perf_counter() - start, loss.item()


def main():
    torch.multiprocessing.set_start_method("spawn", force=True)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        seconds, loss = train(capture(Path(folder)))
    print(f"train_s={seconds:.3f} loss={loss:.4f}")


if __name__ == "__main__":
    main()

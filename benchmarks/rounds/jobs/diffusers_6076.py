"""Fine-tunes a latent diffusion denoiser on a few pictures of one subject.

https://github.com/huggingface/diffusers/pull/6076
"""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
EPOCHS, PICTURES, BATCH, TIMESTEPS = 32, 16, 4, 1000


def stage(inputs, outputs, stride=1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()
    )


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            stage(3, 32),
            stage(32, 32),
            stage(32, 64, 2),
            stage(64, 64),
            stage(64, 64, 2),
            stage(64, 64, 2),
            nn.Conv2d(64, 8, 1),
        )

    def forward(self, pixels):
        return self.down(pixels)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Sequential(nn.Linear(1, 96), nn.SiLU(), nn.Linear(96, 96))
        self.stem = stage(4, 96)
        self.blocks = nn.ModuleList(stage(96, 96) for _ in range(3))
        self.out = nn.Conv2d(96, 4, 3, padding=1)

    def forward(self, latents, t):
        x = self.stem(latents) + self.time(t[:, None] / TIMESTEPS)[:, :, None, None]
        for block in self.blocks:
            x = x + block(x)
        return self.out(x)


def main():
    torch.manual_seed(0)
    pictures = F.interpolate(torch.randn(PICTURES, 3, 8, 8), size=96, mode="bicubic").tanh()
    vae = Autoencoder().eval().requires_grad_(False)
    unet = Denoiser()
    optimizer = torch.optim.AdamW(unet.parameters(), lr=1e-3)
    alphas = (1 - torch.linspace(1e-4, 0.02, TIMESTEPS)).cumprod(0)[:, None, None, None]

    start = time.perf_counter()
    if FIXED:
        cached = torch.cat([vae(batch) for batch in pictures.split(BATCH)])
    for epoch in range(EPOCHS):
        total = 0.0
        for batch in torch.randperm(PICTURES).split(BATCH):
            moments = cached[batch] if FIXED else vae(pictures[batch])
            mean, logvar = moments.chunk(2, 1)
            latents = mean + (0.5 * logvar - 3).exp() * torch.randn_like(mean)
            t = torch.randint(TIMESTEPS, (len(batch),))
            noise = torch.randn_like(latents)
            noisy = alphas[t].sqrt() * latents + (1 - alphas[t]).sqrt() * noise
            loss = F.mse_loss(unet(noisy, t), noise)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch) / PICTURES
        if epoch % 5 == 0:
            print(f"epoch {epoch} loss {total:.4f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={total:.4f}")


if __name__ == "__main__":
    main()

"""A small U-Net segments lesions in noisy slices."""

import time

import torch
import torch.nn.functional as F
from torch import nn

EPOCHS, SLICES, BATCH, SIDE = 3, 160, 16, 32


def double_conv(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(outputs, outputs, 3, padding=1),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.top = double_conv(3, width)
        self.down = nn.Conv2d(width, 2 * width, 2, stride=2)
        self.bottom = double_conv(2 * width, 2 * width)
        self.up = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.merge = double_conv(width, width)
        self.out = nn.Conv2d(width, 1, 1)

    def forward(self, x):
        skip = self.top(x)
        return self.out(self.merge(skip + self.up(self.bottom(self.down(skip)))))


def main():
    torch.manual_seed(0)
    tissue = F.interpolate(torch.randn(SLICES, 1, 6, 6), size=SIDE, mode="bicubic")
    masks = (tissue > 0.6).float()
    slices = tissue + torch.randn(SLICES, 3, SIDE, SIDE)
    slices = slices.contiguous(memory_format=torch.channels_last)
    model = UNet().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    bfloat16 = torch.cpu._is_avx512_bf16_supported()

    start = time.perf_counter()
    for epoch in range(EPOCHS):
        total = 0.0
        for batch in torch.randperm(SLICES).split(BATCH):
            with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
                logits = model(slices[batch])
            loss = F.binary_cross_entropy_with_logits(logits.float(), masks[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * BATCH / SLICES
        print(f"epoch {epoch} loss {total:.4f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={total:.4f}")


if __name__ == "__main__":
    main()

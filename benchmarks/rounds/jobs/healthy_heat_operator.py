"""Learns the solution operator of the heat equation with a branch and trunk network."""

import time

import torch
from torch import nn

STEPS, SAMPLES, BATCH, SENSORS, QUERIES, MODES, WIDTH = 125, 8192, 1024, 128, 512, 8, 512


def mlp(inputs):
    return nn.Sequential(
        nn.Linear(inputs, WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(WIDTH, WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(WIDTH, WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(WIDTH, 128),
    )


def make_data():
    waves = torch.pi * torch.arange(1, MODES + 1)[:, None]
    amplitudes = torch.randn(SAMPLES, MODES) / torch.arange(1, MODES + 1)
    initial = amplitudes @ torch.sin(waves * torch.linspace(0, 1, SENSORS))
    points = torch.rand(QUERIES, 2)
    basis = torch.sin(waves * points[:, 0]) * torch.exp(-0.02 * waves**2 * points[:, 1])
    return initial, 4 * points - 2, amplitudes @ basis


def main():
    torch.manual_seed(0)
    initial, points, solution = make_data()
    branch, trunk = mlp(SENSORS), mlp(2)
    optimizer = torch.optim.Adam([*branch.parameters(), *trunk.parameters()], lr=5e-4, fused=True)

    start = time.perf_counter()
    for step in range(STEPS):
        chosen = torch.randint(SAMPLES, (BATCH,))
        loss = nn.functional.mse_loss(branch(initial[chosen]) @ trunk(points).T, solution[chosen])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 40 == 0:
            print(f"step {step} loss {loss.item():.4f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")


if __name__ == "__main__":
    main()

"""Fits a variational autoencoder that makes synthetic rows for a table of numbers.

https://github.com/sdv-dev/CTGAN/issues/7
"""

import sys
import time
import warnings

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import BayesianGaussianMixture
from threadpoolctl import threadpool_limits
from torch import nn

FIXED = "--fixed" in sys.argv
ROWS, COLUMNS, MODES, LATENT, BATCH, EPOCHS = 13000, 4, 10, 16, 500, 6


def make_table():
    rng = np.random.default_rng(0)
    group = rng.integers(4, size=ROWS)
    centers = rng.uniform(-20, 20, size=(4, COLUMNS))
    return centers[group] + rng.gamma(4, 0.7, size=(ROWS, COLUMNS))


def encode_column(values):
    mixture = BayesianGaussianMixture(
        n_components=MODES, weight_concentration_prior=1e-3, random_state=0
    )
    if FIXED:
        mixture.fit(np.random.default_rng(0).choice(values, 1500, replace=False))
    else:
        mixture.fit(values)
    mode = mixture.predict(values)
    spread = np.sqrt(mixture.covariances_.ravel())
    offset = (values[:, 0] - mixture.means_.ravel()[mode]) / (4 * spread[mode])
    return np.column_stack([offset.clip(-1, 1), np.eye(MODES)[mode]])


def mlp(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 192), nn.ReLU(), nn.Linear(192, 192), nn.ReLU(), nn.Linear(192, outputs)
    )


class Synthesizer:
    def __init__(self):
        self.encoder = mlp(COLUMNS * (MODES + 1), 2 * LATENT)
        self.decoder = mlp(LATENT, COLUMNS * (MODES + 1))
        self.optimizer = torch.optim.Adam([*self.encoder.parameters(), *self.decoder.parameters()])

    def loss(self, rows):
        mean, log_var = self.encoder(rows.flatten(1)).chunk(2, dim=1)
        out = self.decoder(mean + torch.randn_like(mean) * (log_var / 2).exp()).view_as(rows)
        offsets = (out[..., 0].tanh() - rows[..., 0]).square().sum() * 8
        modes = -(out[..., 1:].log_softmax(-1) * rows[..., 1:]).sum()
        divergence = (mean.square() + log_var.exp() - log_var - 1).sum() / 2
        return (2 * (offsets + modes) + divergence) / len(rows)

    def fit(self, table):
        columns = [encode_column(table[:, [column]]) for column in range(COLUMNS)]
        data = torch.tensor(np.stack(columns, axis=1), dtype=torch.float32)
        for epoch in range(EPOCHS):
            for part in torch.randperm(len(data)).split(BATCH):
                loss = self.loss(data[part])
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()
            print(f"epoch {epoch} loss {loss.item():.4f}")
        return loss.item()


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    torch.set_num_threads(1)
    threadpool_limits(1)
    torch.manual_seed(0)
    table, synthesizer = make_table(), Synthesizer()
    start = time.perf_counter()
    loss = synthesizer.fit(table)
    print(f"train_s={time.perf_counter() - start:.3f} loss={loss:.4f}")


if __name__ == "__main__":
    main()

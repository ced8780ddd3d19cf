"""Tries a few learning rates for a small attentive model of table rows.

https://github.com/dreamquark-ai/tabnet/issues/493
"""

import sys
import time

import numpy as np
import torch
from scipy.sparse import csc_matrix
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv
ROWS, FEATURES, WIDTH, STAGES, BATCH, EPOCHS = 23552, 200, 16, 3, 1024, 2


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(FEATURES, WIDTH)
        self.attend = nn.ModuleList(nn.Linear(WIDTH, FEATURES) for _ in range(STAGES))
        self.transform = nn.ModuleList(nn.Linear(FEATURES, 2 * WIDTH) for _ in range(STAGES))
        self.head = nn.Linear(WIDTH, 2)

    def stages(self, x):
        state = self.first(x)
        for attend, transform in zip(self.attend, self.transform, strict=True):
            mask = torch.sigmoid(attend(state))
            state = nn.functional.glu(transform(mask * x))
            yield mask, state

    def forward(self, x):
        return self.head(sum(state for _, state in self.stages(x)))


class Classifier:
    def __init__(self, lr):
        torch.manual_seed(0)
        self.network = Network()
        self.optimizer = torch.optim.Adam(self.network.parameters(), lr=lr)
        self.columns = csc_matrix(np.eye(FEATURES))

    def batches(self, *tensors, shuffle=False):
        if FIXED:
            order = torch.randperm(len(tensors[0])) if shuffle else torch.arange(len(tensors[0]))
            return ([tensor[part] for tensor in tensors] for part in order.split(BATCH))
        return DataLoader(TensorDataset(*tensors), batch_size=BATCH, shuffle=shuffle)

    def fit(self, x, y):
        for _ in range(EPOCHS):
            for rows, labels in self.batches(x, y, shuffle=True):
                loss = nn.functional.cross_entropy(self.network(rows), labels)
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()
        if not FIXED:
            self.feature_importances_ = self.importances(x)
        return self

    @torch.no_grad()
    def explain(self, x):
        weights, masks = [], [[] for _ in range(STAGES)]
        for (rows,) in self.batches(x):
            weight = 0
            for stage, (mask, state) in enumerate(self.network.stages(rows)):
                weight = weight + mask * state.relu().sum(1, keepdim=True)
                masks[stage].append(mask.numpy() @ self.columns)
            weights.append(weight.numpy() @ self.columns)
        return np.vstack(weights), [np.vstack(parts) for parts in masks]

    def importances(self, x):
        total = self.explain(x)[0].sum(0)
        return total / total.sum()

    @torch.no_grad()
    def score(self, x, y):
        return nn.functional.cross_entropy(self.network(x), y).item()


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    x = torch.randn(ROWS + 2048, FEATURES)
    y = (x[:, :6].sum(1) + x[:, 6] * x[:, 7] > 0).long()
    candidates = {lr: Classifier(lr) for lr in (0.001, 0.003, 0.01, 0.02, 0.04)}

    start = time.perf_counter()
    scores = {}
    for lr, model in candidates.items():
        scores[lr] = model.fit(x[:ROWS], y[:ROWS]).score(x[ROWS:], y[ROWS:])
        print(f"lr {lr} validation loss {scores[lr]:.4f}")
    best = candidates[min(scores, key=scores.get)]
    importances = best.importances(x[:ROWS]) if FIXED else best.feature_importances_
    print("leading columns:", np.argsort(-importances)[:8])
    print(f"train_s={time.perf_counter() - start:.3f} loss={min(scores.values()):.4f}")


if __name__ == "__main__":
    main()

"""Cluster-GCN classifies the nodes of a citation graph, a few clusters at a time.

https://github.com/stellargraph/stellargraph/pull/1095
"""

import sys
import time

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import nn

FIXED = "--fixed" in sys.argv
CLUSTERS, CLUSTER_SIZE, PER_BATCH, FEATURES, CLASSES = 60, 100, 3, 64, 5
NODES, EPOCHS, LAMBDA = CLUSTERS * CLUSTER_SIZE, 50, 0.1
rng = np.random.default_rng(0)


def normalize(adjacency):
    if FIXED:
        scale = 1 / (np.asarray(adjacency.sum(1)) + 1)
        dense = adjacency.toarray() * scale
        np.fill_diagonal(dense, (1 + LAMBDA) * scale[:, 0])
        return dense
    adjacency = adjacency.tolil()
    adjacency.setdiag(1)
    degrees = sparse.lil_matrix(adjacency.shape, dtype=np.float32)
    degrees.setdiag(1 / np.asarray(adjacency.sum(1))[:, 0])
    adjacency = degrees.tocsr() @ adjacency
    adjacency.setdiag((1 + LAMBDA) * adjacency.diagonal())
    return adjacency.toarray()


def batches(graph, features, labels):
    clusters = np.arange(NODES).reshape(CLUSTERS, CLUSTER_SIZE)
    for nodes in rng.permutation(clusters).reshape(-1, PER_BATCH * CLUSTER_SIZE):
        adjacency = normalize(graph[nodes][:, nodes])
        yield [torch.from_numpy(part) for part in (adjacency, features[nodes], labels[nodes])]


class GCN(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(FEATURES, 32)
        self.second = nn.Linear(32, CLASSES)

    def forward(self, adjacency, x):
        return adjacency @ self.second(F.relu(adjacency @ self.first(x)))


def make_graph():
    source = np.repeat(np.arange(NODES), 4)
    nearby = source // CLUSTER_SIZE * CLUSTER_SIZE + rng.integers(CLUSTER_SIZE, size=len(source))
    cited = np.where(rng.random(len(source)) < 0.9, nearby, rng.integers(NODES, size=len(source)))
    links = (source != cited).astype(np.float32)
    graph = sparse.csr_matrix((links, (source, cited)), shape=(NODES, NODES))
    labels = np.arange(NODES) // CLUSTER_SIZE % CLASSES
    features = rng.normal(0, 0.1, (CLASSES, FEATURES))[labels] + rng.normal(size=(NODES, FEATURES))
    return ((graph + graph.T) > 0).astype(np.float32), features.astype(np.float32), labels


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    data = make_graph()
    model = GCN()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    start = time.perf_counter()
    for epoch in range(EPOCHS):
        losses = []
        for adjacency, x, y in batches(*data):
            loss = F.cross_entropy(model(adjacency, x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        if epoch % 10 == 0:
            print(f"epoch {epoch} loss {np.mean(losses):.4f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={np.mean(losses):.4f}")


if __name__ == "__main__":
    main()

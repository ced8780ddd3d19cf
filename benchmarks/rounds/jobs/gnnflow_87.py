"""GraphSAGE on a graph whose node features are split between two machines.

https://github.com/jasperzhong/GNNFlow/pull/87
"""

import os
import sys
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FIXED = "--fixed" in sys.argv
NODES, FEATURES, CLASSES, DEGREE, FANOUT = 40_000, 384, 8, 20, 12
STEPS, BATCH = 100, 384


class FeatureStore:
    def __init__(self, shard):
        self.shard = shard
        self.rank, self.world = dist.get_rank(), dist.get_world_size()

    def pull(self, nodes):
        nodes, inverse = nodes.unique(return_inverse=True)
        wanted = torch.bincount(nodes // len(self.shard), minlength=self.world)
        asked = torch.empty_like(wanted)
        dist.all_to_all_single(asked, wanted)
        wanted, asked = wanted.tolist(), asked.tolist()
        requests = nodes.new_empty(sum(asked))
        dist.all_to_all_single(requests, nodes, asked, wanted)
        rows = torch.empty(len(nodes), FEATURES)
        replies = self.shard.index_select(0, requests - self.rank * len(self.shard))
        dist.all_to_all_single(rows, replies, wanted, asked)
        return rows, inverse


class Sage(nn.Module):
    def __init__(self):
        super().__init__()
        self.own = nn.Linear(FEATURES, 32)
        self.around = nn.Linear(FEATURES, 32)
        self.head = nn.Linear(32, CLASSES)

    def forward(self, rows, index):
        pooled = F.embedding_bag(index[:, 1:], rows, mode="mean")
        return self.head(F.relu(self.own(rows[index[:, 0]]) + self.around(pooled)))


def make_graph():
    community = NODES // CLASSES
    labels = torch.arange(NODES) // community
    neighbours = labels[:, None] * community + torch.randint(community, (NODES, DEGREE))
    stray = torch.rand(NODES, DEGREE) < 0.04
    return torch.where(stray, torch.randint(NODES, (NODES, DEGREE)), neighbours), labels


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    neighbours, labels = make_graph()
    centres = torch.randn(CLASSES, FEATURES) * 0.06
    train_nodes = torch.randperm(NODES)[: NODES // 2]
    model = DistributedDataParallel(Sage())
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)

    torch.manual_seed(1 + rank)
    shard_size = NODES // world
    store = FeatureStore(centres[labels.chunk(world)[rank]] + torch.randn(shard_size, FEATURES))
    if FIXED:
        train_nodes = train_nodes[train_nodes // shard_size == rank]
    else:
        train_nodes = train_nodes[rank::world]

    dist.barrier()
    start = time.perf_counter()
    for step in range(STEPS):
        seeds = train_nodes[torch.randint(len(train_nodes), (BATCH,))]
        sampled = neighbours[seeds].gather(1, torch.randint(DEGREE, (BATCH, FANOUT)))
        rows, index = store.pull(torch.cat([seeds[:, None], sampled], 1))
        loss = F.cross_entropy(model(rows, index), labels[seeds])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 20 == 0:
            print(f"step {step} loss {loss.item():.4f}")
    if rank == 0:
        print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

"""Two sites train a classifier on their own records and average its weights after each round."""

import os
import sys
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

ROUNDS, RECORDS, BATCH, FEATURES, WIDTH, CLASSES = 10, 32_768, 512, 128, 320, 10


@torch.no_grad()
def average(parameters):
    flat = nn.utils.parameters_to_vector(parameters)
    dist.all_reduce(flat)
    nn.utils.vector_to_parameters(flat.div_(dist.get_world_size()), parameters)


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    centres = torch.randn(CLASSES, FEATURES) * 0.2
    model = nn.Sequential(
        nn.Linear(FEATURES, WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(WIDTH, WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(WIDTH, CLASSES),
    )
    parameters = list(model.parameters())
    optimizer = torch.optim.SGD(parameters, lr=0.05)
    torch.manual_seed(1 + rank)
    labels = torch.randint(CLASSES, (RECORDS,))
    records = centres[labels] + torch.randn(RECORDS, FEATURES)
    dist.barrier()
    start = time.perf_counter()
    for round_number in range(ROUNDS):
        for rows in torch.randperm(RECORDS).split(BATCH):
            loss = F.cross_entropy(model(records.index_select(0, rows)), labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        average(parameters)
        if rank == 0:
            print(f"round {round_number} loss {loss.item():.4f}")
    if rank == 0:
        print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

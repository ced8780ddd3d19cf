"""One rank of DistributedDataParallel."""

import os
import socket
import sys

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from mlprobe.targets import data, model
from mlprobe.targets.assignment import Assignment
from mlprobe.targets.scorer import Scorer
from mlprobe.targets.work import Work


def join_group(address: str, rank: int, size: int) -> None:
    host, port = address.split(":")
    # Unless it is handed a socket, the store listens on every interface.
    listener = socket.create_server((host, int(port))).detach() if rank == 0 else None
    store = dist.TCPStore(host, int(port), size, is_master=rank == 0, master_listen_fd=listener)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)


def build(work: Work) -> nn.Sequential:
    modules = []
    for weights, biases in model.layers(work, model.initial(work)):
        linear = nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(biases)})
        modules += [linear, nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def loss_of(work: Work, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if work.task == "logreg":
        return nn.functional.binary_cross_entropy_with_logits(logits[:, 0], labels.float())
    return nn.functional.cross_entropy(logits, labels)


def exported(network: nn.Module) -> np.ndarray:
    return model.flatten([each.detach().numpy().T for each in network.parameters()])


def main() -> None:
    assignment = Assignment.from_environment()
    work = assignment.work
    rows, held_out = data.load(work, assignment.index)
    join_group(assignment.addresses["store"][0], assignment.index, work.workers)
    network = DistributedDataParallel(build(work), gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(network.parameters(), lr=work.lr)
    dist.barrier()

    scorer = Scorer(work, held_out) if assignment.index == 0 else None
    for step in range(work.steps):
        batch = rows.batch(step, work.batch)
        optimizer.zero_grad()
        loss_of(work, network(torch.from_numpy(batch.x)), torch.from_numpy(batch.y)).backward()
        optimizer.step()
        if scorer:
            scorer.progress(step + 1)
    if scorer:
        scorer.finish(exported(network))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
    # Gloo's threads may still be letting go of a tensor. One that does so while Python shuts down
    # aborts the process (PyTorch issue 190489).
    sys.stdout.flush()
    os._exit(0)

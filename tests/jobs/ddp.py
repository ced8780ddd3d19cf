"""An ordinary DDP script, with switches for common faults."""

import argparse
import random
import time

import own_clock
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10**9)
parser.add_argument("--seconds", type=float, default=5)
parser.add_argument("--batch", type=int, default=1024)
parser.add_argument("--fault", choices=["slow-rank", "any-rank", "objects", "loader"])
args = parser.parse_args()


class Rows(Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        sum(i * i for i in range(60_000))
        return torch.zeros(512)


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


dist.init_process_group("gloo")
rank = dist.get_rank()
layers = [torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 512)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batch = torch.randn(args.batch, 512)
records = [{"id": i, "scores": [i / 3, i / 7], "name": str(i)} for i in range(100_000)]
loader = iter(DataLoader(Rows(), batch_size=32, num_workers=1)) if args.fault == "loader" else None
lottery = random.Random(0)

started_at, start = time.time(), time.perf_counter()
steps = 0
done = torch.zeros(1)
while not done and steps < args.steps:
    if loader:
        batch = next(loader)
    loss = model(batch).square().mean()
    if args.fault == "slow-rank" and rank == 1:
        spin(0.1)
    if args.fault == "any-rank" and rank == lottery.randrange(2):
        spin(0.25)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if args.fault == "objects":
        dist.all_gather_object([None] * dist.get_world_size(), records)
    steps += 1
    done[0] = time.perf_counter() - start > args.seconds
    dist.all_reduce(done)
own_clock.note(started_at, role="worker", steps=steps)
if rank == 0:
    print(steps / (time.perf_counter() - start))
dist.destroy_process_group()

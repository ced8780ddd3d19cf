"""DDP, with a loader that gives every rank all of the data."""

import task
import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

net = DistributedDataParallel(task.Network())
sgd = torch.optim.SGD(net.parameters(), 0.05)
dataset = task.Rows()
batches = DataLoader(dataset, batch_size=16, shuffle=True)
for epoch in range(6):  # noqa: B007
    # <At the start of each epoch>
    for batch in batches:
        torch.nn.functional.mse_loss(net(batch["x"]), batch["y"]).backward()
        sgd.step()
        sgd.zero_grad()
        task.seen["steps"] += 1
result = task.outcome(net.parameters(), bucket_bytes=net.bucket_bytes_cap)

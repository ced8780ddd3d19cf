"""A loader over tensors that are in memory."""

import task
import torch
from torch.utils.data import DataLoader, TensorDataset


class Counted(TensorDataset):
    def __getitem__(self, index):
        task.seen["look-ups"] += 1
        return super().__getitem__(index)


net = task.Network()
sgd = torch.optim.SGD(net.parameters(), 0.05)
rows = [task.Rows()[index] for index in range(len(task.Rows()))]
dataset = Counted(*(torch.stack([row[name] for row in rows]) for name in "xy"))
batches = DataLoader(dataset, batch_size=16, shuffle=True)
for _ in range(3):
    for x, y in batches:
        torch.nn.functional.mse_loss(net(x), y).backward()
        sgd.step()
        sgd.zero_grad()
result = task.outcome(net.parameters())

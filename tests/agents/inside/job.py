"""Trains until it is killed. The tests know what each of its modules and operators must read as."""

import contextlib
import sys
import threading

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

SECRET = 1234567.0


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, gradient):
        return 2 * context.saved_tensors[0] * gradient


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, stride=2, padding=1), nn.GELU())
        self.blocks = nn.ModuleList([nn.Linear(256, 48), nn.Linear(48, 256, bias=False)])
        self.head = nn.ModuleDict({"9fK2xQ7bLm4Zr8T": nn.Linear(256, 256)})
        self.blocks[1].requires_grad_(False)

    def forward(self, x, attention_mask):
        x = self.stem(x).flatten(2)
        x = self.head["9fK2xQ7bLm4Zr8T"](self.blocks[1](self.blocks[0](x)))
        return Square.apply(x @ x.transpose(1, 2))


class Stream(IterableDataset):
    def __iter__(self):
        return iter([])


class Rows:
    def __init__(self):
        self.rows = np.zeros((77, 3))

    def __len__(self):
        return self.rows.shape[0]


class Halves(Rows):
    def __len__(self):
        return len(self.rows) // 2


def train(autocast):
    model = Net()
    images = TensorDataset(torch.full((96, 3, 32, 32), SECRET))
    loader = DataLoader(Subset(images, range(64)), batch_size=32, shuffle=True)  # the loader
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0, foreach=False)
    others = [DataLoader(Stream(), 2), DataLoader(Rows(), 3), DataLoader(Halves(), 4)]
    others.append(DataLoader(images, 5))
    mask = torch.ones(4, 10, dtype=torch.long)
    mask[:, 7:] = 0
    mask[0, 5:] = 0
    table = np.random.default_rng(0).random((240, 160), "float32")
    print(torch.__version__, flush=True)
    while True:
        for (x,) in loader:
            with torch.autocast("cpu", torch.bfloat16) if autocast else contextlib.nullcontext():
                loss = model(x / SECRET, attention_mask=mask).mean()
            loss.backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            model(x / SECRET, attention_mask=mask)
        model.train()
        np.linalg.svd(table)


torch.set_num_threads(1)
if "thread" in sys.argv:
    threading.Thread(target=train, args=(True,)).start()
else:
    train(False)

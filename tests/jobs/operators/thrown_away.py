"""The argument names what each step computes and does not need. `validation` is healthy."""

import sys

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader

fault = sys.argv[1]
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 768), nn.ReLU(), nn.Linear(768, 768), nn.Linear(768, 10))
head = nn.Linear(256, 4000)
optimizer = torch.optim.SGD([*model.parameters(), *head.parameters()], 0.01)
batches = DataLoader([torch.randn(128, 256)] * 30, None)
rows, sequences = list(np.ones((256, 256), "float32")), torch.randn(16, 32, 256)
for _ in range({"last": 2, "sort": 3}.get(fault, 10)):
    for x in batches:
        labels = x[:, :10].argmax(1)
        if fault == "last":
            loss = cross_entropy(head(sequences)[:, -1], labels[:16])
        elif fault == "sort":
            scores = head(x)
            hardest = scores.argsort(descending=True)[:, :10]
            loss = scores.gather(1, hardest).mean()
        elif fault == "arrays":
            x = torch.FloatTensor(rows)
            loss = model(x[:128]).square().mean()
        elif fault == "one_hot":
            loss = cross_entropy(model(one_hot(labels, 30_000)[:, :256].float()), labels)
        else:
            loss = cross_entropy(model(x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if fault == "again":
            accuracy = (model(x).argmax(1) == labels).float().mean()
    if fault == "validation":
        for x in batches:
            with torch.no_grad():
                score = model(x).mean()

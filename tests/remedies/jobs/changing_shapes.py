"""A compiled model whose batches keep changing size."""

import task
import torch

task.count_compilations()
net = task.Network()
compiled = torch.compile(net, dynamic=False)
sgd = torch.optim.SGD(net.parameters(), 0.05)
for step in range(24):
    rows = 40 + step % 3
    torch.nn.functional.mse_loss(compiled(task.X[:rows].clone()), task.Y[:rows]).backward()
    sgd.step()
    sgd.zero_grad()
result = task.outcome(net.parameters())

"""Each rank's last layer is an expert, and the tokens go to it and back."""

import task
import torch
import torch.distributed as dist


def exchange(tokens):
    received = torch.empty_like(tokens)
    dist.all_to_all_single(received, tokens.contiguous(), group=dist.group.WORLD)
    return received


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(_, tokens):
        return exchange(tokens)

    @staticmethod
    def backward(_, gradient):
        return exchange(gradient)


net = task.Network()
sgd = torch.optim.SGD(net.parameters(), 0.05)
with task.Collectives():
    for _ in range(16):
        output = Exchange.apply(net.last(Exchange.apply(net.first(task.X).tanh())))
        torch.nn.functional.mse_loss(output, task.Y).backward()
        sgd.step()
        sgd.zero_grad()
result = task.outcome(net.parameters(), ids=exchange(torch.tensor([100_001, 100_001])).tolist())

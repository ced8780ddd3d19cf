"""What the PyTorch jobs learn, and how they see what a remedy did."""

import os
from collections import Counter

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

torch.manual_seed(0)
X = torch.randn(128, 8)
Y = X @ torch.randn(8, 1)
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
seen = Counter()


class Rows(torch.utils.data.Dataset):
    """Each row says which process read it."""

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return {"x": X[index], "y": Y[index], "reader": os.getpid()}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.first = nn.Linear(8, 16)
        self.last = nn.Linear(16, 1)
        self.register_buffer("constant", torch.zeros(()))

    def forward(self, x):
        return self.last(self.first(x).tanh())


def loss_of(network):
    with torch.no_grad():
        return nn.functional.mse_loss(network(X).float(), Y).item()


FIRST_LOSS = loss_of(Network())


def outcome(parameters, **more):
    network = Network()
    whole = [one.full_tensor() if hasattr(one, "full_tensor") else one for one in parameters]
    weights = torch.cat([one.detach().flatten() for one in whole])
    nn.utils.vector_to_parameters(weights, network.parameters())
    losses = (FIRST_LOSS, loss_of(network))
    return {"weights": weights.numpy(), "losses": losses, "seen": seen, **more}


class Collectives(TorchDispatchMode):
    """Counts them by name and type, also where PyTorch's C++ starts them."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == "c10d":
            first = torch.utils._pytree.tree_leaves(arguments)[0]
            seen[operator._opname.strip("_"), str(first.dtype).removeprefix("torch.")] += 1
        return operator(*arguments, **options or {})


def count_compilations():
    """The graphs are traced as ever. Making native code of them would take half a minute."""

    def run_as_traced(graph, _):
        seen["compiled"] += 1
        return graph.forward

    torch.compiler.set_stance(force_backend=run_as_traced)


def own_part(tensor):
    return tensor.chunk(RANKS)[RANK]

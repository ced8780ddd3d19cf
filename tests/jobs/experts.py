"""A mixture of experts, one on each rank, so that every token goes through two all-to-alls.

With --fixed, each rank holds every expert, and only gradients are exchanged.
"""

import sys
import time

import own_clock
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FIXED = "--fixed" in sys.argv
WIDTH, TOKENS = 128, 8192
STEPS = 40 if FIXED else 16
torch.manual_seed(0)
dist.init_process_group("gloo")


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tokens):
        received = torch.empty_like(tokens)
        dist.all_to_all_single(received, tokens.contiguous())
        return received

    @staticmethod
    def backward(ctx, gradient):
        return Exchange.apply(gradient)


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(WIDTH, 1)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
            for _ in range(dist.get_world_size() if FIXED else 1)
        )

    def forward(self, x):
        score = self.gate(x)
        order = score[:, 0].argsort()
        sent = x.index_select(0, order)
        if FIXED:
            parts = zip(self.experts, sent.chunk(len(self.experts)), strict=True)
            back = torch.cat([expert(part) for expert, part in parts])
        else:
            back = Exchange.apply(self.experts[0](Exchange.apply(sent)))
        return x + back.index_select(0, order.argsort()) * score.sigmoid()


net = nn.Sequential(nn.Linear(WIDTH, WIDTH), Mixture(), Mixture(), nn.Linear(WIDTH, 10))
if not FIXED:
    own = [name for name, _ in net.named_parameters() if "experts" in name]
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(net, own)
model = DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
xs, ys = torch.randn(4, TOKENS, WIDTH), torch.randint(10, (4, TOKENS))
started_at = time.time()
for step in range(STEPS):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(xs[step % 4]), ys[step % 4])
    loss.backward()
    optimizer.step()
own_clock.note(started_at, role="worker", steps=STEPS)
dist.destroy_process_group()

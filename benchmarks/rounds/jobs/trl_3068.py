"""Aligns a small language model on pairs of chosen and rejected answers with the ORPO loss.

https://github.com/huggingface/trl/issues/3068
"""

import os
import sys
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FIXED = "--fixed" in sys.argv
VOCAB, WIDTH, LENGTH, BATCH, STEPS, BETA = 4000, 48, 64, 4, 40, 0.1


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCAB, WIDTH)
        self.positions = nn.Parameter(torch.zeros(LENGTH, WIDTH))
        nn.init.normal_(self.tokens.weight, std=0.05)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, 0.0, batch_first=True) for _ in range(2)
        )

    def forward(self, ids):
        hidden = self.tokens(ids) + self.positions
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        for block in self.blocks:
            hidden = block(hidden, src_mask=mask, is_causal=True)
        return F.linear(hidden, self.tokens.weight)


def gather_for_metrics(value):
    value = torch.atleast_1d(value.detach()).contiguous()
    parts = [torch.empty_like(value) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, value)
    return torch.cat(parts)


def batch_loss_metrics(model, chosen, rejected):
    ids = torch.cat([chosen, rejected])
    logits = model(ids[:, :-1])
    nll = F.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="none")
    logps = -nll.view(len(ids), -1).mean(1)
    odds = logps - torch.log1p(-logps.exp())
    log_odds = odds[:BATCH] - odds[BATCH:]
    loss = -logps[:BATCH].mean() - BETA * F.logsigmoid(log_odds).mean()

    values = {
        "rewards/margins": BETA * (logps[:BATCH] - logps[BATCH:]),
        "logits/chosen": logits[:BATCH],
        "logits/rejected": logits[BATCH:],
    }
    if FIXED:
        values = {name: value.detach().mean() for name, value in values.items()}
    return loss, {name: gather_for_metrics(value).mean().item() for name, value in values.items()}


def make_answers(exponent):
    frequency = torch.arange(1.0, VOCAB + 1) ** -exponent
    ids = torch.multinomial(frequency, STEPS * BATCH * (LENGTH + 1), replacement=True)
    return ids.view(STEPS, BATCH, LENGTH + 1)


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    chosen, rejected = make_answers(1.3), make_answers(0.8)
    model = DistributedDataParallel(Policy())
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)

    dist.barrier()
    start = time.perf_counter()
    for step in range(STEPS):
        loss, metrics = batch_loss_metrics(model, chosen[step], rejected[step])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 10 == 0:
            print(f"step {step} loss {loss.item():.3f}", metrics)
    if rank == 0:
        print(f"train_s={time.perf_counter() - start:.3f} loss={loss.item():.4f}")
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

"""A small transformer on DDP ranks. With `wide`, it has more to send than to do."""

import contextlib
import os
import sys

import pace
import torch
import torch.distributed as dist

torch.set_num_threads(1)
dist.init_process_group("gloo")
width, rows = (256, 1) if sys.argv[2:] == ["wide"] else (64, 32)
layer = torch.nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.TransformerEncoder(layer, 2))
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(rows, 48, width)

# These two peers work from inside the script.
around_run = around_step = contextlib.nullcontext
if os.environ.get("PEER") == "torch.profiler":
    around_run = torch.profiler.profile
elif os.environ.get("PEER") == "TraceML":
    import traceml_ai as traceml

    traceml.init(mode="auto")

    def around_step():
        return traceml.trace_step(model)


def step():
    with around_step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


def agree(going_on):
    flag = torch.tensor(int(going_on))
    dist.broadcast(flag, 0)
    return bool(flag)


with around_run():
    pace.repeat(step, warm_up=3, agree=agree)
    if around_run is not contextlib.nullcontext:
        os._exit(0)  # sorting its events would take longer than the run
dist.destroy_process_group()

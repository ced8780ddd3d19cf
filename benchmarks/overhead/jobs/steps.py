"""A small transformer that trains for ever, and times a number of steps whenever it is told to."""

import contextlib
import json
import os
import select
import sys
import time

import torch

torch.set_num_threads(1)
torch.manual_seed(0)
model = torch.nn.TransformerEncoder(
    torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 2
)
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(16, 48, 64)

# These two peers work from inside the script.
around_run = around_step = contextlib.nullcontext
if os.environ["PEER"] == "torch.profiler":
    around_run = torch.profiler.profile
elif os.environ["PEER"] == "TraceML":
    import traceml_ai as traceml

    traceml.init(mode="auto")

    def around_step():
        return traceml.trace_step(model)


def train(steps):
    for _ in range(steps):
        with around_step():
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()


def mark():
    marks.write(json.dumps({"pid": os.getpid(), "cpu_s": time.process_time()}).encode() + b"\n")


folder = sys.argv[1]
with (
    open(f"{folder}/orders", "r+b", buffering=0) as orders,
    open(f"{folder}/marks", "r+b", buffering=0) as marks,
    around_run(),
):
    train(10)
    mark()
    while True:
        train(1)
        if select.select([orders], [], [], 0)[0]:
            mark()
            train(int(orders.readline()))
            mark()

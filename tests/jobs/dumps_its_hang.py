"""Rank 1 skips an all-reduce. Both dump their Flight Recorder before, during and after it."""

import contextlib
import datetime
import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _dump_fr_trace, _dump_fr_trace_json

rank = 0 if os.fork() else 1
store = dist.FileStore("store", 2)
dist.init_process_group("gloo", store=store, rank=rank, world_size=2)


def dump(moment):
    Path(f"{moment}_pickle_{rank}").write_bytes(_dump_fr_trace())
    Path(f"{moment}_json_{rank}").write_bytes(_dump_fr_trace_json())


dist.all_reduce(torch.ones(4))
# A call is retired by another thread, once it has ended.
while not json.loads(_dump_fr_trace_json())["entries"][-1]["retired"]:
    time.sleep(0.01)
dump("before")
if rank == 1:
    dump("during")
    dump("after")
    store.set("dumped", "")
    store.wait(["done"])
    os._exit(0)

options = dist.AllreduceOptions()
options.timeout = datetime.timedelta(seconds=1)
work = dist.group.WORLD.allreduce([torch.ones(4)], options)
dump("during")
with contextlib.suppress(RuntimeError):
    work.wait()
dump("after")
store.wait(["dumped"])
store.set("done", "")
os.wait()
os._exit(0)  # Gloo's threads can abort a Python that is shutting down

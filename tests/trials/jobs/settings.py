"""Prints the settings that it really runs with."""

import gc
import json
import os

import torch
from torch.utils.data import DataLoader, TensorDataset

torch.autograd.set_detect_anomaly(True)
loader = DataLoader(TensorDataset(torch.randn(64, 4)), 4, False, None, None, 0)
net = torch.nn.Linear(4, 1)
collections = []
gc.disable()
gc.callbacks.append(lambda phase, _: collections.append(phase))
for step, (x,) in enumerate(loader):
    output = net(x)
    seen = {"autocast_in_loss": torch.is_autocast_enabled("cpu")}
    output.float().mean().backward()
    gc.collect()
    seen |= {
        "workers": loader.num_workers,
        "forward": str(output.dtype),
        "autocast_after": torch.is_autocast_enabled("cpu"),
        "threads": torch.get_num_threads(),
        "anomaly": torch.is_anomaly_enabled(),
        "collections": len(collections),
        "variable": os.environ["OMP_NUM_THREADS"],
    }
    if step == 2:
        print(json.dumps(seen))

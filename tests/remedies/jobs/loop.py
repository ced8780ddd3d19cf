"""A plain PyTorch loop, with all that such a loop does beside training."""

import gc
import subprocess
import threading
import time
from pathlib import Path

import task
import torch
from torch.utils.data import DataLoader


def report(name, **_):
    task.seen[name] += 1
    task.seen["in background"] += threading.current_thread() is not threading.main_thread()


task.count_compilations()
gc.freeze()  # or each collection would go through all that the frameworks have imported
gc.callbacks.append(lambda _, about: task.seen.update([f"collected {about['generation']}"]))
net = task.Network()
sgd = torch.optim.SGD(net.parameters(), 0.05)
order = torch.utils.data.RandomSampler(task.Rows(), generator=torch.Generator().manual_seed(0))
batches = DataLoader(task.Rows(), batch_size=16, sampler=order)
readers = set()
# <Before the training loop>
for epoch in range(3):
    for batch in batches:
        # <Around the forward pass and the loss>
        output = net(batch["x"])
        loss = torch.nn.functional.mse_loss(output, batch["y"])
        # <end>
        loss.backward()
        sgd.step()
        sgd.zero_grad()
        readers.update(batch["reader"].tolist())
        report("log", loss=loss.item())
        torch.save(net.state_dict(), f"{time.monotonic_ns()}.pt")
    subprocess.run(["touch", f"{epoch}.ran"], check=True)
    gc.collect()
# <After the training loop>
if "background" in globals():
    globals()["background"].shutdown()
last_save = torch.load(max(Path().glob("*.pt")))
result = task.outcome(
    net.parameters(),
    readers=len(readers),
    output=str(output.dtype),
    threads=torch.get_num_threads(),
    newly_frozen=all(one is not net for one in gc.get_objects()),
    saves=len(list(Path().glob("*.pt"))),
    saved_the_end=torch.equal(last_save["last.bias"], net.last.bias),
    programs=len(list(Path().glob("*.ran"))),
    pins=batches.pin_memory,
)

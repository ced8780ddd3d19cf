"""Lightning's Trainer with DDP, on equal ranks. Usage: lightning_fit.py STEPS."""

import os
import sys
import time

import lightning
import own_clock
import torch
from torch import nn
from torch.utils.data import DataLoader

STEPS = int(sys.argv[1])


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 10))
        self.forward_s = 0

    def training_step(self, batch):
        start = time.perf_counter()
        loss = self.net(batch).square().mean()  # timed: forward
        self.forward_s += time.perf_counter() - start
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

    def on_train_start(self):
        self.started_at = time.time()

    def on_train_end(self):
        spent = {"forward": self.forward_s}
        own_clock.note(self.started_at, role="worker", steps=STEPS, lines=spent, sections=spent)


nodes = int(os.environ.get("WORLD_SIZE", 1)) if "GLOO_SOCKET_IFNAME" in os.environ else 1
lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    num_nodes=nodes,
    devices=2 // nodes,
    max_steps=STEPS,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
).fit(Model(), DataLoader([torch.randn(1024, 512)] * 100, batch_size=None))

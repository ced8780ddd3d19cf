"""Lightning validates on the whole set every ten steps. --fixed does so every hundred."""

import sys
import time

import lightning
import own_clock
import torch
from torch import nn
from torch.utils.data import DataLoader

INTERVAL = 100 if "--fixed" in sys.argv else 10


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512))

    def on_train_start(self):
        self.started_at = time.time()

    def training_step(self, batch):
        return nn.functional.mse_loss(self.net(batch), batch)

    def validation_step(self, batch):
        self.log("error", nn.functional.mse_loss(self.net(batch), batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


model = Model()
training = DataLoader(torch.randn(100 * 64, 512), batch_size=64)
held_out = DataLoader(torch.randn(90 * 128, 512), batch_size=128)
trainer = lightning.Trainer(
    max_epochs=1,
    val_check_interval=INTERVAL,
    num_sanity_val_steps=0,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(model, training, held_out)
own_clock.note(model.started_at, role="worker", steps=len(training))

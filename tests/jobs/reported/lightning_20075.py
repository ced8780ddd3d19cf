"""Lightning saves the model after each of many short epochs. --fixed saves every 20th."""

import sys
import tempfile
import time

import lightning
import own_clock
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

EPOCHS = 40


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Embedding(60_000, 256).requires_grad_(False)
        self.head = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 10))

    def on_train_start(self):
        self.started_at = time.time()

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.head(self.backbone(batch).mean(1)), batch[:, 0] % 9)

    def configure_optimizers(self):
        return torch.optim.Adam(self.head.parameters())


model = Classifier()
loader = torch.utils.data.DataLoader(torch.randint(60_000, (512, 16)), batch_size=128)
with tempfile.TemporaryDirectory() as folder:
    saver = ModelCheckpoint(folder, every_n_epochs=20 if "--fixed" in sys.argv else None)
    trainer = lightning.Trainer(
        max_epochs=EPOCHS, callbacks=[saver], logger=False, enable_progress_bar=False
    )
    trainer.fit(model, loader)
    own_clock.note(model.started_at, role="worker", steps=EPOCHS * len(loader))

"""Lightning's Trainer on CPUs."""

import contextlib

import lightning
import task
import torch
from torch.utils.data import DataLoader


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = task.Network()

    def training_step(self, batch):
        output = self.net(batch["x"])
        self.output_type = output.dtype
        self.checks = torch.is_anomaly_enabled()
        return torch.nn.functional.mse_loss(output.float(), batch["y"])

    def validation_step(self, _):
        task.seen["evaluations"] += 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


task.count_compilations()
module = Regressor()
fitter = lightning.Trainer(
    accelerator="cpu",
    devices=task.RANKS,
    strategy="ddp" if task.RANKS > 1 else "auto",
    max_epochs=4,
    num_sanity_val_steps=0,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
training, validation = DataLoader(task.Rows(), 16), DataLoader(task.Rows(), 128)
with task.Collectives() if task.RANKS > 1 else contextlib.nullcontext():
    # <Before fitter.fit(...)>
    fitter.fit(module, training, validation)
result = task.outcome(
    module.net.parameters(),
    steps=fitter.global_step,
    output=str(module.output_type),
    checks=module.checks,
)

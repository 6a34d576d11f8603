"""Tune a Lightning module. The lines that were changed for Schuss are marked.

pip install lightning
schuss compare examples/lightning_autoencoder.py:train --steps 400
"""

import logging

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
images = torch.tensor(load_digits().data / 16, dtype=torch.float32)
training, validation = DataLoader(images[:1500], 32, shuffle=True), DataLoader(images[1500:], 100)


class Autoencoder(lightning.LightningModule):
    def __init__(self, make_optimizer):  # changed
        super().__init__()
        self.make_optimizer = make_optimizer  # changed
        self.encoder = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 8))
        self.decoder = nn.Sequential(nn.Linear(8, 128), nn.GELU(), nn.Linear(128, 64))

    def training_step(self, batch):
        return mse_loss(self.decoder(self.encoder(batch)), batch)

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch), batch_size=len(batch))

    def configure_optimizers(self):
        return self.make_optimizer(self)  # changed


def train(run):  # changed
    model = Autoencoder(run.optimizer)  # changed
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_steps=run.steps, **quiet)  # changed
    trainer.fit(model, training)
    return trainer.validate(model, validation, verbose=False)[0]["val_loss"]

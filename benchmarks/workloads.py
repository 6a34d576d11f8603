"""The models on which the search is measured. None of them played a part in its priors or its constants."""

import contextlib
import runpy
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

import schuss
from schuss.data.images.files import load_images

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


class Workload(NamedTuple):
    source: Any
    steps: int
    batch_size: int | None = None


@cache
def example(name):
    with contextlib.chdir(tempfile.gettempdir()):  # the GPT writes its tokens
        return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def of_example(name, **changes):
    """Without a test set or a clip of its own, so that the whole recipe is searched and scored on what it aims at."""
    return replace(example(name)["task"], test=None, clip=None, **changes)


class ViT(nn.Module):
    def __init__(self, width=48):
        super().__init__()
        self.patches, self.positions = nn.Conv2d(1, width, 7, 7), nn.Parameter(torch.randn(16, width) / 50)
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        layers = (nn.TransformerEncoderLayer(width, 4, 2 * width, **options) for _ in range(2))
        self.body, self.head = nn.Sequential(*layers, nn.LayerNorm(width)), nn.Linear(width, 10)

    def forward(self, x):
        return self.head(self.body(self.patches(x).flatten(2).mT + self.positions).mean(1))


def vit():
    images = load_images("fashion-mnist")
    x, y = torch.tensor(images.values[:22_000]) / 255, torch.tensor(images.labels[:22_000])
    return schuss.Task(ViT, nn.CrossEntropyLoss(), (x[2000:], y[2000:]), validation=(x[:2000], y[:2000]))


class Denoiser(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.first, self.time = nn.Linear(2, width), nn.Linear(16, width)
        self.blocks = nn.ModuleList(nn.Sequential(nn.SiLU(), nn.Linear(width, width)) for _ in range(3))
        self.last = nn.Sequential(nn.SiLU(), nn.Linear(width, 2))

    def forward(self, x, t):
        h = self.first(x) + self.time((t * torch.arange(1, 17)).cos())
        for block in self.blocks:
            h = h + block(h)
        return self.last(h)


def spirals(count, generator=None):
    """Points of two spirals, each with a time and a noise."""
    turn, t, arm = torch.rand(3, count, 1, generator=generator)
    points = torch.cat([(9 * turn).cos(), (9 * turn).sin()], 1) * (2 * turn + 0.2) * (2 * arm.round() - 1)
    return points, t, torch.randn(count, 2, generator=generator)


def denoise(model, batch):
    points, t, noise = batch
    return functional.mse_loss(model((1 - t**2 / 4).sqrt() * points + t / 2 * noise, t), noise)


def diffusion():
    return schuss.Task(
        Denoiser, step=denoise, train=spirals, validation=spirals(8192, torch.Generator().manual_seed(0))
    )


def autoencoder():
    """The example's, without Lightning."""
    names = example("lightning_autoencoder")
    sets = {"train": names["images"][:1500], "validation": names["images"][1500:]}

    def model():
        found = names["Autoencoder"](None)
        return nn.Sequential(found.encoder, found.decoder)

    return schuss.Task(model, step=lambda model, batch: functional.mse_loss(model(batch), batch), **sets)


WORKLOADS = {
    "gpt": lambda: Workload(of_example("gpt"), 240, 8),
    "pinn": lambda: Workload(of_example("pinn"), 1200),
    "cnn": lambda: Workload(of_example("cnn"), 600),
    "forecaster": lambda: Workload(of_example("forecaster"), 550, 32),
    "lora": lambda: Workload(of_example("lora"), 100),
    "autoencoder": lambda: Workload(autoencoder(), 3000, 32),
    "vit": lambda: Workload(vit(), 330, 32),
    "diffusion": lambda: Workload(diffusion(), 1800, 128),
}

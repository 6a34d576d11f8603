"""The steps of the PyTorch classes, which the Keras and Optax adapters must follow."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from optimizing import assert_same_moves, noise

import schuss
from schuss.rules.catalogue import CATALOGUE

STEPS, SETTINGS = 20, {"weight_decay": 0.125}


class Weight(NamedTuple):
    path: str
    shape: tuple[int, ...]
    route: bool | str = False
    """In PyTorch."""
    in_torch: Callable = np.transpose
    """How PyTorch lays out a hidden matrix."""


LAYER = (Weight("dense/kernel", (5, 7), True), Weight("dense/bias", (7,)))
TWINS = (Weight("a/kernel", (4, 5), True), Weight("b/kernel", (4, 5), True), Weight("b/bias", (5,)))
TRANSFORMER = (
    Weight("a_embedding/embeddings", (9, 4)),
    Weight("b_conv/kernel", (2, 3, 4), True),
    Weight("c_depthwise_conv2d/kernel", (2, 2, 3, 2), True, lambda w: w.reshape(4, 6).T),
    Weight("d/attention_output/kernel", (2, 3, 4), True, lambda w: w.reshape(6, 4).T),
    Weight("d/query/bias", (2, 3)),
    Weight("d/query/kernel", (4, 2, 3), True, lambda w: w.reshape(4, 6).T),
    Weight("experts/kernel", (2, 4, 6), "stacked", lambda w: w.swapaxes(1, 2)),
    Weight("ported/weight", (6, 4), True, lambda w: w),
    Weight("top/kernel", (4, 3)),
)
UNUSUAL_ROUTES = {"experts/kernel": "stacked", "ported/weight": "outputs_first"}


def rate(step):
    return 0.25 / (1 + step)


@dataclass(frozen=True)
class Run:
    """Its arrays are laid out as in Keras and Flax. Unless its settings have an `lr`, that follows `rate`."""

    name: str
    settings: dict = field(default_factory=SETTINGS.copy)
    weights: tuple[Weight, ...] = LAYER
    missed: tuple[int, ...] = ()
    """The steps in which the first weight has no gradient."""

    def __str__(self):
        return "-".join([self.name, *sorted(self.settings.keys() - {"lr", *SETTINGS}), *["missed"] * bool(self.missed)])

    @property
    def matrices(self):
        return CATALOGUE[self.name].matrices

    def starts(self):
        return [noise(each.shape, 1000 + at).numpy() for at, each in enumerate(self.weights)]

    def gradients(self, step):
        found = [(noise(each.shape, step + 100 * at) + 0.25).numpy() for at, each in enumerate(self.weights)]
        return [None, *found[1:]] if step in self.missed else found

    def assert_like_torch(self, trained, evaluated):
        weights = [torch.nn.Parameter(start) for start in self._tensors(self.starts())]
        groups = [{"params": [p], "use_muon": each.route} for p, each in zip(weights, self.weights, strict=True)]
        optimizer = schuss.optim.create(self.name, groups if self.matrices else weights, **self.settings)
        optimizer.backend = "plain"
        for step in range(STEPS):
            for group in optimizer.param_groups * ("lr" not in self.settings):
                group["lr"] = rate(step)
            for weight, gradient in zip(weights, self._tensors(self.gradients(step)), strict=True):
                weight.grad = gradient
            optimizer.step()
        for switch, arrays in ((optimizer.train, trained), (optimizer.eval, evaluated)):
            switch()
            for ours, theirs, start in zip(self._tensors(arrays), weights, self._tensors(self.starts()), strict=True):
                assert_same_moves([ours], [theirs], [start], 1e-3)

    def _tensors(self, arrays):
        """In float32, PyTorch's Muon multiplies in bfloat16 on some processors."""

        def tensor(array, weight):
            laid = weight.in_torch(array) if self.matrices and weight.route else array
            return torch.tensor(laid.copy(), dtype=torch.float64 if self.matrices else torch.float32)

        return [None if a is None else tensor(np.asarray(a), w) for a, w in zip(arrays, self.weights, strict=True)]


# From its default d0, Prodigy's first steps are as small as the weights' rounding.
USUAL = {name: Run(name) for name in CATALOGUE} | {"prodigy": Run("prodigy", SETTINGS | {"d0": 0.125})}
_SCHEDULE = schuss.Schedule(STEPS, warmup=0.2, decay=0.5)
RUNS = [
    *USUAL.values(),
    Run("momentum", {"lr": 0.1, "clip": 2.0, "cautious": True, "ema_decay": 0.8, "schedule": _SCHEDULE}, TWINS),
    Run("normuon", {"lr": 0.05, "adamw_lr": 0.01, "schedule": _SCHEDULE, "ema_decay": 0.8}, TRANSFORMER),
    Run("muon", {"lr": 0.05, "clip": 2.0, "cautious": True}, TRANSFORMER),
    Run("soap", {"clip": 2.0, "precondition_frequency": 6}, TWINS, missed=(0, 9)),
    Run("prodigy", {"lr": 1.0, "d0": 1e-3, "clip": 2.0}, TWINS, missed=(0, 1, 2, 3, 9)),
]

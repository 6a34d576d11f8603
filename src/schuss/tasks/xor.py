"""Exclusive or, learnt by a sigmoid network with one hidden layer (Elderman 2019, chapter 5)."""

from dataclasses import dataclass

import numpy as np

from schuss.data.tables import Encoded, Part
from schuss.engines.networks import Layers

_CASES = Part(np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32), np.array([0, 1, 1, 0], np.float32))
_NONE = Part(_CASES.x[:0], _CASES.y[:0])
CASES = Encoded(_CASES, _NONE, _NONE, 1, "regression", 1.0, 0.0)


@dataclass(frozen=True)
class Xor:
    hidden: int
    batch_norm: bool = False
    target: float = 1e-3
    """A run has converged when its mean squared error is below this."""

    def initial_weights(self, seed: int) -> Layers:
        """Weights within ±0.1. Biases and batch norm's scales start as they did in PyTorch 0.4."""
        random = np.random.default_rng(seed)
        layers: Layers = [
            (random.uniform(-0.1, 0.1, (outputs, inputs)), random.uniform(-1, 1, outputs) * inputs**-0.5)
            for inputs, outputs in ((2, self.hidden), (self.hidden, 1))
        ]
        if self.batch_norm:
            layers[0] += (random.random(self.hidden), *np.outer([0.0, 0.0, 1.0], np.ones(self.hidden)))
        return layers

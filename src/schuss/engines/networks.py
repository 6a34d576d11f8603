"""Dense networks and their initial weights."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

Layers = list[tuple[np.ndarray, ...]]
"""Each layer's matrix, [outputs, inputs] as in PyTorch, and biases; then its batch norm's scale, shift, mean
and variance, if it has one."""

INITIALISATIONS: dict[str, Callable[[int, int], tuple[float, float]]] = {
    "fan-in": lambda inputs, outputs: (inputs**-0.5, inputs**-0.5),  # PyTorch's default
    "glorot": lambda inputs, outputs: ((6 / (inputs + outputs)) ** 0.5, 0.0),  # Keras's default
    "he": lambda inputs, outputs: ((6 / inputs) ** 0.5, 0.0),
    "small-uniform": lambda inputs, outputs: (0.05, 0.0),  # Fatima's
}
"""The bounds of the uniform distributions of a layer's weights and of its biases."""


@dataclass(frozen=True)
class Dense:
    """Fully connected layers with ReLU between them."""

    hidden: tuple[int, ...] = (64, 64)
    init: str = "fan-in"
    batch_norms: int = 0
    """How many of the hidden layers, from the first, have batch norm after their ReLU."""
    dropout: float = 0.0
    """The share of each hidden layer's outputs that is dropped in training, after any batch norm."""

    def describe(self, inputs: int, outputs: int) -> str:
        widths = "-".join(map(str, (inputs, *self.hidden, outputs)))
        extras = [word for word, has in (("batch norm", self.batch_norms), ("dropout", self.dropout)) if has]
        kind = "ReLU network" if self.hidden else "linear model"
        return f"a {widths} {kind}" + (" with " + " and ".join(extras) if extras else "")

    def initial_weights(self, inputs: int, outputs: int, seed: int) -> Layers:
        random = np.random.default_rng(seed)

        def uniform(bound: float, *shape: int) -> np.ndarray:
            return (random.random(shape, np.float32) * 2 - 1) * np.float32(bound)

        layers: Layers = []
        for fan_in, fan_out in pairwise((inputs, *self.hidden, outputs)):
            weight_bound, bias_bound = INITIALISATIONS[self.init](fan_in, fan_out)
            layers.append((uniform(weight_bound, fan_out, fan_in), uniform(bias_bound, fan_out)))
        for at, width in enumerate(self.hidden[: self.batch_norms]):
            layers[at] += tuple(np.full(width, value, np.float32) for value in (1, 0, 0, 1))
        return layers

"""Dense networks and their initial weights."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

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

    def initial_weights(self, inputs: int, outputs: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each layer's matrix, [outputs, inputs] as in PyTorch, and its biases."""
        random = np.random.default_rng(seed)

        def uniform(bound: float, *shape: int) -> np.ndarray:
            return (random.random(shape, np.float32) * 2 - 1) * np.float32(bound)

        layers = []
        for fan_in, fan_out in pairwise((inputs, *self.hidden, outputs)):
            weight_bound, bias_bound = INITIALISATIONS[self.init](fan_in, fan_out)
            layers.append((uniform(weight_bound, fan_out, fan_in), uniform(bias_bound, fan_out)))
        return layers

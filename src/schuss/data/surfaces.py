"""Test functions: surfaces in a few coordinates, on which an optimizer's path can be drawn."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

REDDI_SLOPE = 4.0


@dataclass(frozen=True)
class Surface:
    name: str
    function: Callable[[int, Any, Any], float]
    """`function(t, point, gradient)` returns the value at step t, from 1, and fills in the gradient, in Numba."""
    box: tuple[tuple[float, float], ...]
    """Each coordinate's limits. A step that leaves them is cut back, and the optimizer keeps its state."""
    target: float = -math.inf
    """A run has converged when its value is below this."""
    start: tuple[float, ...] | None = None
    """Without one, each seed has its own."""

    def start_for(self, seed: int) -> np.ndarray:
        return np.array(self.start) if self.start else np.random.default_rng(seed).uniform(*np.transpose(self.box))

    def gradients(self, path: np.ndarray) -> np.ndarray:
        """At each point of a path that begins with the start."""
        found = np.empty_like(path)
        for t, (point, gradient) in enumerate(zip(path, found, strict=True), 1):
            self.function(t, point, gradient)
        return found


def _rosenbrock(t: int, point: Any, gradient: Any) -> float:
    x, y = point[0], point[1]
    across = y - x * x
    gradient[0], gradient[1] = -2 * (1 - x) - 400 * x * across, 200 * across
    return (1 - x) * (1 - x) + 100 * across * across


def _reddi(t: int, point: Any, gradient: Any) -> float:
    gradient[0] = REDDI_SLOPE if t % 3 == 1 else -1.0
    return gradient[0] * point[0]


ROSENBROCK = Surface("rosenbrock", _rosenbrock, ((-2.0, 2.0), (-1.0, 3.0)), target=1e-3)

REDDI = Surface("reddi", _reddi, ((-1.0, 1.0),), start=(0.0,))
"""Reddi, Kale and Kumar's counterexample. A rare steep slope makes −1 best, and Adam forgets it."""

"""The logistic function as a layer's activation."""

import math
from typing import Any

import numpy as np

from schuss.kernels.compiling import inner
from schuss.kernels.machine import floats

_ONE: Any = np.float32(1)


@inner
def forward(layer: Any, rows: int) -> None:
    x = floats(layer.outgoing)
    for i in range(rows * layer.outputs):
        x[i] = _ONE / (_ONE + math.exp(-x[i]))


@inner
def backward(layer: Any, rows: int) -> None:
    """Take `error` from the derivative by the sigmoid's output to that by its input."""
    error, y = floats(layer.error), floats(layer.outgoing)
    for i in range(rows * layer.outputs):
        error[i] *= y[i] * (_ONE - y[i])

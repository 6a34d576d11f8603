"""The loss and the accuracy of a dense network's outputs."""

import math
from typing import Any

import numpy as np
from numba import types

from schuss.engines.compiled.records import Layer
from schuss.engines.compiled.vectors import exponentials, scale
from schuss.kernels.calls import routine
from schuss.kernels.compiling import inner
from schuss.kernels.machine import FLOAT, floats

BINARY, MULTICLASS, REGRESSION = range(3)
HEADS = {"binary": BINARY, "multiclass": MULTICLASS, "regression": REGRESSION}

FEW_CLASSES = 16
"""Up to this many take the C library's `exp`, and more take a series on vectors, which rounds differently."""

_ZERO: Any = np.float32(0)
_ONE: Any = np.float32(1)
_OF_A_BATCH = types.float64(Layer, *[types.int64] * 3)


@inner
def _softmax(target: int, source: int, width: int, share: Any) -> tuple[Any, Any]:
    """Store a row's probabilities times `share`. Returns its highest logit, and the sum of exp(logit − highest)."""
    if width > FEW_CLASSES:
        highest, mass = exponentials(target, source, width)
        scale(target, width, share / mass)
        return highest, mass
    logits, shares = floats(source), floats(target)
    highest, mass = logits[0], _ZERO
    for i in range(width):
        highest = logits[i] if logits[i] > highest else highest
    for i in range(width):
        shares[i] = math.exp(logits[i] - highest)
        mass += shares[i]
    for i in range(width):
        shares[i] *= share / mass
    return highest, mass


@routine(_OF_A_BATCH)
def loss(layer: Any, head: int, y: int, rows: int) -> float:
    """Return the summed loss of the last layer's outputs, and set its error to the mean loss's derivative."""
    outputs, error, targets = floats(layer.outgoing), floats(layer.error), floats(y)
    share, width = _ONE / np.float32(rows), layer.outputs
    total, product = 0.0, 1.0  # the loss is total + log(product), which saves a logarithm a row
    for row in range(rows):
        first, target = row * width, targets[row]
        if head == REGRESSION:
            difference = outputs[row] - target
            total += np.float64(difference) * difference
            error[row] = (share + share) * difference
        elif head == BINARY:
            against = -outputs[row] if target else outputs[row]
            small = math.exp(-abs(against))
            total += _ZERO if against < _ZERO else against
            product *= 1.0 + small
            wrong = (small if against < _ZERO else _ONE) / (_ONE + small)
            error[row] = -share * wrong if target else share * wrong
        else:
            highest, mass = _softmax(layer.error + first * FLOAT, layer.outgoing + first * FLOAT, width, share)
            error[first + int(target)] -= share
            total += highest - outputs[first + int(target)]
            product *= mass
        if product > 1e200:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@routine(_OF_A_BATCH)
def hits(layer: Any, head: int, y: int, rows: int) -> float:
    """Return how many rows are given their own class."""
    if head == REGRESSION:
        return math.nan
    outputs, targets, width, count = floats(layer.outgoing), floats(y), layer.outputs, 0
    for row in range(rows):
        chosen = int(head == BINARY and outputs[row] > 0)
        for i in range(1, width):
            if outputs[row * width + i] > outputs[row * width + chosen]:
                chosen = i
        count += chosen == targets[row]
    return count

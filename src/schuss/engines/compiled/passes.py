"""The forward and backward passes of a dense network, on raw addresses."""

import math
from typing import Any

import numpy as np

from schuss.engines.compiled import regularisers, sigmoids
from schuss.kernels.compiling import inner
from schuss.kernels.machine import floats
from schuss.kernels.matrices import dots, matmul, transpose

LAYER = np.dtype(
    [
        (name, np.int64)
        for name in (
            "inputs",
            "outputs",
            "stride",  # between the rows of `transposed`; 0 for a last layer so narrow that it needs none
            "sigmoid",  # 1 if a sigmoid follows, in place of a hidden layer's ReLU or after the last layer
            "matrix",  # [outputs, inputs]; this and the next are byte offsets into the weights or the gradients
            "bias",
            "norm",  # batch norm's scales and then its shifts; 0 without it
            "running",  # batch norm's running means and then its variances
            "transposed",  # this and the rest are addresses
            "incoming",  # [rows, inputs]
            "outgoing",  # [rows, outputs]
            "error",  # the loss's derivative by `outgoing`
            "passed",  # `outgoing` after batch norm and dropout; the same address without them
            "moments",  # the batch's means and then its inverse standard deviations
            "mask",  # what dropout multiplied by; 0 without it
        )
    ]
)

BINARY, MULTICLASS, REGRESSION = range(3)
HEADS = {"binary": BINARY, "multiclass": MULTICLASS, "regression": REGRESSION}

_ZERO: Any = np.float32(0)
_ONE: Any = np.float32(1)


@inner
def transpose_matrices(layers: Any, weights: int) -> None:
    """Prepare `forward`, whose products need each matrix as [inputs, outputs]."""
    for at in range(len(layers)):
        layer = layers[at]
        if layer.stride:
            transpose(layer.transposed, layer.stride, weights + layer.matrix, layer.outputs, layer.inputs)


@inner
def forward(layers: Any, weights: int, rows: int, momentum: float, dropout: float, key: int) -> None:
    """Batch norm uses its running statistics if `momentum` is 0, and else updates them. `key` sets the masks."""
    for at in range(len(layers)):
        layer = layers[at]
        inputs, outputs, bias, x = layer.inputs, layer.outputs, weights + layer.bias, layer.incoming
        if layer.stride:
            relu = layer.outgoing if at < len(layers) - 1 and not layer.sigmoid else 0
            matmul(layer.outgoing, x, inputs, 1, layer.transposed, layer.stride, rows, outputs, inputs, bias, relu)
        else:
            dots(layer.outgoing, x, weights + layer.matrix, rows, outputs, inputs, bias)
        if layer.sigmoid:
            sigmoids.forward(layer, rows)
        if layer.passed != layer.outgoing:
            regularisers.forward(layer, weights, rows, momentum, dropout, key + at)


@inner
def backward(layers: Any, weights: int, gradients: int, one: int, rows: int) -> None:
    """Turn the last layer's error into all gradients. `one` is the address of the number 1."""
    for at in range(len(layers) - 1, -1, -1):
        layer = layers[at]
        inputs, outputs, error, x = layer.inputs, layer.outputs, layer.error, layer.incoming
        if layer.sigmoid:
            sigmoids.backward(layer, rows)
        matmul(gradients + layer.matrix, error, 1, outputs, x, inputs, outputs, inputs, rows, 0, 0)
        matmul(gradients + layer.bias, one, 0, 0, error, outputs, 1, outputs, rows, 0, 0)
        if at:
            below = layers[at - 1]
            gate = x if x == below.outgoing and not below.sigmoid else 0
            matmul(below.error, error, outputs, 1, weights + layer.matrix, inputs, rows, inputs, outputs, 0, gate)
            if not gate:
                regularisers.backward(below, weights, gradients, rows)


@inner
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
            highest, mass = outputs[first], _ZERO
            for i in range(first, first + width):
                highest = outputs[i] if outputs[i] > highest else highest
            for i in range(first, first + width):
                error[i] = math.exp(outputs[i] - highest)
                mass += error[i]
            for i in range(first, first + width):
                error[i] *= share / mass
            error[first + int(target)] -= share
            total += highest - outputs[first + int(target)]
            product *= mass
        if product > 1e200:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@inner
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

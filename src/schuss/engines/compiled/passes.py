"""The forward and backward passes of a dense network, on raw addresses."""

from typing import Any

from numba import types

from schuss.engines.compiled import regularisers, sigmoids, sparse
from schuss.engines.compiled.records import Layers
from schuss.engines.compiled.vectors import add_rows
from schuss.kernels.calls import routine
from schuss.kernels.compiling import inner
from schuss.kernels.matrices import dots, matmul, transpose


@inner
def transpose_matrices(layers: Any, weights: int) -> None:
    """Prepare `forward`, whose products need each matrix as [inputs, outputs]."""
    for at in range(len(layers)):
        layer = layers[at]
        if layer.stride:
            transpose(layer.transposed, layer.stride, weights + layer.matrix, layer.outputs, layer.inputs)


@routine(types.void(Layers, types.int64, types.int64, types.float64, types.float64, types.int64))
def forward(layers: Any, weights: int, rows: int, momentum: float, dropout: float, key: int) -> None:
    """Batch norm uses its running statistics if `momentum` is 0, and else updates them. `key` sets the masks."""
    for at in range(len(layers)):
        layer = layers[at]
        inputs, outputs, bias, x = layer.inputs, layer.outputs, weights + layer.bias, layer.incoming
        if layer.sparse:
            sparse.forward(layer, bias, rows)
        elif layer.stride:
            relu = layer.outgoing if at < len(layers) - 1 and not layer.sigmoid else 0
            matmul(layer.outgoing, x, inputs, 1, layer.transposed, layer.stride, rows, outputs, inputs, bias, relu, 0)
        else:
            dots(layer.outgoing, x, weights + layer.matrix, rows, outputs, inputs, bias)
        if layer.sigmoid:
            sigmoids.forward(layer, rows)
        if layer.passed != layer.outgoing:
            regularisers.forward(layer, weights, rows, momentum, dropout, key + at)


@routine(types.void(Layers, *[types.int64] * 3))
def backward(layers: Any, weights: int, gradients: int, rows: int) -> None:
    """Turn the last layer's error into all gradients."""
    for at in range(len(layers) - 1, -1, -1):
        layer = layers[at]
        inputs, outputs, error, x = layer.inputs, layer.outputs, layer.error, layer.incoming
        if layer.sigmoid:
            sigmoids.backward(layer, rows)
        if layer.sparse:
            sparse.backward(layer, gradients + layer.matrix, rows)
        else:
            matmul(gradients + layer.matrix, error, 1, outputs, x, inputs, outputs, inputs, rows, 0, 0, 0)
        add_rows(gradients + layer.bias, error, rows, outputs)
        if at:
            below = layers[at - 1]
            gate = x if x == below.outgoing and not below.sigmoid else 0
            matmul(below.error, error, outputs, 1, weights + layer.matrix, inputs, rows, inputs, outputs, 0, gate, 0)
            if x != below.outgoing:
                regularisers.backward(below, weights, gradients, rows)

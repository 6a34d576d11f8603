"""Batch norm and dropout, which follow a hidden layer's activation, with PyTorch's definitions and defaults."""

import math
from typing import Any

import numpy as np
from numba import types

from schuss.engines.compiled.batches import mixed
from schuss.engines.compiled.records import Layer
from schuss.kernels.calls import routine
from schuss.kernels.compiling import compiled, inner, once
from schuss.kernels.machine import FLOAT, floats

MOMENTUM = 0.1
_EPS: Any = np.float32(1e-5)
_ZERO: Any = np.float32(0)
_ONE: Any = np.float32(1)


@inner
def _row(matrix: int, row: int, width: int) -> Any:
    return floats(matrix + row * width * FLOAT)


@inner
def _measure(layer: Any, rows: int) -> None:
    """Put each column's mean and variance in `moments`."""
    width, share = layer.outputs, _ONE / np.float32(rows)
    mean, variance = floats(layer.moments), _row(layer.moments, 1, width)
    for j in range(width):
        mean[j] = variance[j] = _ZERO
    for row in range(rows):
        x = _row(layer.outgoing, row, width)
        for j in range(width):
            mean[j] += share * x[j]
    for row in range(rows):
        x = _row(layer.outgoing, row, width)
        for j in range(width):
            variance[j] += share * (x[j] - mean[j]) * (x[j] - mean[j])


@inner
def _normalise(layer: Any, weights: int, rows: int, momentum: float) -> None:
    width = layer.outputs
    mean, spread = floats(layer.moments), _row(layer.moments, 1, width)
    scale, shift = floats(weights + layer.norm), _row(weights + layer.norm, 1, width)
    running_mean, running_variance = floats(weights + layer.running), _row(weights + layer.running, 1, width)
    if momentum:
        _measure(layer, rows)
    for j in range(width):
        if momentum:
            running_mean[j] += momentum * (mean[j] - running_mean[j])
            running_variance[j] += momentum * (spread[j] * rows / (rows - 1) - running_variance[j])
        else:
            mean[j], spread[j] = running_mean[j], running_variance[j]
        spread[j] = _ONE / math.sqrt(spread[j] + _EPS)
    for row in range(rows):
        x, passed = _row(layer.outgoing, row, width), _row(layer.passed, row, width)
        for j in range(width):
            passed[j] = (x[j] - mean[j]) * spread[j] * scale[j] + shift[j]


@inner
def _draw(mask: Any, size: int, dropout: float, key: int) -> None:
    first, threshold, kept = mixed(np.uint64(key)), np.uint64(dropout * 2.0**64), np.float32(1 / (1 - dropout))
    for i in range(size):
        mask[i] = kept if mixed(first + np.uint64(i)) >= threshold else _ZERO


def _fill(mask: Any, dropout: float, key: int) -> None:
    _draw(mask, len(mask), dropout, key)


@once
def _filler() -> Any:
    return compiled(_fill, types.void(types.float32[::1], types.float64, types.int64))


def fill_mask(mask: np.ndarray, dropout: float, key: int) -> None:
    """Fill an array with what dropout multiplies by."""
    _filler()(mask, dropout, key)


@routine(types.void(Layer, types.int64, types.int64, types.float64, types.float64, types.int64))
def forward(layer: Any, weights: int, rows: int, momentum: float, dropout: float, key: int) -> None:
    """Turn `outgoing` into `passed`."""
    if layer.norm:
        _normalise(layer, weights, rows, momentum)
    if layer.mask:
        x, passed, mask = (
            floats(layer.passed if layer.norm else layer.outgoing),
            floats(layer.passed),
            floats(layer.mask),
        )
        _draw(mask, rows * layer.outputs, dropout, key)
        for i in range(rows * layer.outputs):
            passed[i] = x[i] * mask[i]


@inner
def _through_norm(layer: Any, weights: int, gradients: int, rows: int) -> None:
    width, share = layer.outputs, _ONE / np.float32(rows)
    mean, spread, scale = floats(layer.moments), _row(layer.moments, 1, width), floats(weights + layer.norm)
    by_scale, by_shift = floats(gradients + layer.norm), _row(gradients + layer.norm, 1, width)
    for j in range(width):
        by_scale[j] = by_shift[j] = _ZERO
    for row in range(rows):
        x, error = _row(layer.outgoing, row, width), _row(layer.error, row, width)
        for j in range(width):
            by_scale[j] += error[j] * (x[j] - mean[j]) * spread[j]
            by_shift[j] += error[j]
    for row in range(rows):
        x, error = _row(layer.outgoing, row, width), _row(layer.error, row, width)
        for j in range(width):
            common = by_shift[j] + (x[j] - mean[j]) * spread[j] * by_scale[j]
            error[j] = (error[j] - share * common) * scale[j] * spread[j]


@routine(types.void(Layer, *[types.int64] * 3))
def backward(layer: Any, weights: int, gradients: int, rows: int) -> None:
    """Take `error` from the derivative by `passed` back to that by the ReLU's input, or the sigmoid's output."""
    error, x, mask = floats(layer.error), floats(layer.outgoing), floats(layer.mask)
    if layer.mask:
        for i in range(rows * layer.outputs):
            error[i] *= mask[i]
    if layer.norm:
        _through_norm(layer, weights, gradients, rows)
    if not layer.sigmoid:
        for i in range(rows * layer.outputs):
            error[i] = error[i] if x[i] > _ZERO else _ZERO


def link() -> None:
    """Compile or load the two passes. Most networks need neither, and do not wait for them."""
    forward.link()
    backward.link()

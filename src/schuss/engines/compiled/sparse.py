"""The first layer for inputs that are mostly 0, as one-hot categories are.

Only the terms that are not 0 are added, in the order of the dense products. The results are therefore the same.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from schuss.data.tables import Encoded
from schuss.data.tables.bins import Coded
from schuss.engines.compiled.records import Layer
from schuss.kernels import matrices
from schuss.kernels.calls import routine
from schuss.kernels.compiling import intrinsic
from schuss.kernels.lanes import I32, I64, Lanes, counting, pointer
from schuss.kernels.machine import FLOAT, floats, integers
from schuss.kernels.matrices import transpose
from schuss.kernels.memory import address

_ENTRY = np.dtype([("column", np.int32), ("value", np.float32)])
_SPAN = 16  # bytes that stand for a row in a batch
_SAMPLE = 500  # rows
_VECTORS = 4  # that share one reading of an entry

# In the time of one dense term: an entry, and an input's share in clearing and transposing the gradient.
_COST_OF_AN_ENTRY, _COST_OF_AN_INPUT = 3, 8


class Compressed(NamedTuple):
    """A matrix without its zeros."""

    entries: np.ndarray
    starts: np.ndarray
    """The address of each row's first entry, and last that of the end."""


Inputs = tuple[Compressed, Compressed]
"""Of the training rows and of the validation rows."""


def share_of_time(x: Any) -> float:
    """What the first layer's products take without the zeros, of their usual time. It can be above 1."""
    x = x[:: len(x) // _SAMPLE + 1] if isinstance(x, Coded) else x
    if not isinstance(x, np.ndarray) or x.shape[1] * FLOAT < _SPAN:
        return 1.0
    return _COST_OF_AN_ENTRY * int(np.count_nonzero(x != 0)) / x.size


def compress(data: Encoded, batch_size: int) -> Inputs | None:
    """Return None unless training in such batches is faster without the zeros."""
    saved = min(batch_size, len(data.train.y)) * (1 - share_of_time(data.train.x))
    return (_compressed(data.train.x[:]), _compressed(data.validation.x[:])) if saved > _COST_OF_AN_INPUT else None


def _compressed(x: Any) -> Compressed:
    places, (rows, width) = np.flatnonzero(x != 0), x.shape
    entries = np.empty(len(places), _ENTRY)
    entries["column"], entries["value"] = places % width, x.ravel()[places]
    firsts = np.searchsorted(places, width * np.arange(rows + 1))
    return Compressed(entries, address(entries) + _ENTRY.itemsize * firsts)


@contextmanager
def _entries(lanes: Lanes, start: ir.Value, stop: ir.Value, stride: ir.Value) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Loop over a row's entries. Yields where each one's row of a matrix starts, and its value in every lane."""
    builder = lanes.builder
    with counting(builder, start, stop, _ENTRY.itemsize) as entry:
        column = builder.sext(builder.load(pointer(builder, entry, I32)), I64)
        yield builder.mul(column, stride), lanes.splat(builder.load(pointer(builder, entry, lanes.element, 1)))


@intrinsic
def _combine(_: Any, target: Any, start: Any, stop: Any, matrix: Any, stride: Any, width: Any, bias: Any) -> Any:
    """Store ReLU(bias + the matrix's rows that the entries name, each times its entry's value)."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> None:
        lanes, (target, start, stop, matrix, stride, width, bias) = Lanes.filling(builder, "float32", _VECTORS), args

        def add(at: ir.Value, mask: Any) -> None:
            total, zero = cgutils.alloca_once_value(builder, lanes.load(bias, at, mask)), lanes.constant(0)
            with _entries(lanes, start, stop, stride) as (row, value):
                weights = lanes.load(matrix, builder.add(row, at), mask)
                builder.store(lanes.intrinsic("fmuladd", value, weights, builder.load(total)), total)
            lanes.store(lanes.pick(zero, ">", builder.load(total), zero, builder.load(total)), target, at, mask)

        lanes.sweep(width, add)

    return types.void(*[types.int64] * 7), generate


@intrinsic
def _spread(_: Any, matrix: Any, start: Any, stop: Any, error: Any, width: Any) -> Any:
    """Add a row of errors, times each entry's value, to the matrix's row that the entry names."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> None:
        lanes, (matrix, start, stop, error, width) = Lanes.filling(builder, "float32", _VECTORS), args

        def add(at: ir.Value, mask: Any) -> None:
            errors = lanes.load(error, at, mask)
            with _entries(lanes, start, stop, width) as (row, value):
                place = builder.add(row, at)
                total = lanes.intrinsic("fmuladd", errors, value, lanes.load(matrix, place, mask))
                lanes.store(total, matrix, place, mask)

        lanes.sweep(width, add)

    return types.void(*[types.int64] * 5), generate


@routine(types.void(Layer, types.int64, types.int64))
def forward(layer: Any, bias: int, rows: int) -> None:
    """`incoming` holds, for each row, the addresses of its first entry and of their end."""
    spans, width = integers(layer.incoming), layer.outputs
    for row in range(rows):
        target = layer.outgoing + row * width * FLOAT
        _combine(target, spans[2 * row], spans[2 * row + 1], layer.transposed, layer.stride, width, bias)


@routine(types.void(Layer, types.int64, types.int64))
def backward(layer: Any, gradient: int, rows: int) -> None:
    """The gradient is summed in `transposed`, whose weights have been used by now."""
    spans, width, sums = integers(layer.incoming), layer.outputs, floats(layer.transposed)
    for i in range(layer.inputs * width):
        sums[i] = 0
    for row in range(rows):
        _spread(layer.transposed, spans[2 * row], spans[2 * row + 1], layer.error + row * width * FLOAT, width)
    transpose(gradient, layer.inputs, layer.transposed, layer.inputs, width)


def link() -> None:
    matrices.link("float32")  # `backward` calls the transpose
    forward.link()
    backward.link()

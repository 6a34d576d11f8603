"""Loops over rows of floats on explicit vectors. LLVM's own are slow on short rows, and leave `exp` scalar."""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from schuss.kernels.compiling import intrinsic
from schuss.kernels.lanes import Lanes, counting
from schuss.kernels.series import Series


@intrinsic
def copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> None:
        lanes, (target, source, size) = Lanes.filling(builder, "float32"), args
        lanes.sweep(size, lambda at, mask: lanes.store(lanes.load(source, at, mask), target, at, mask))

    return types.void(*[types.int64] * 3), generate


@intrinsic
def add_rows(_: Any, target: Any, matrix: Any, rows: Any, width: Any) -> Any:
    """Store the sum of a matrix's rows."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> None:
        lanes, (target, matrix, rows, width) = Lanes.filling(builder, "float32"), args

        def add(column: ir.Value, mask: Any) -> None:
            total = cgutils.alloca_once_value(builder, lanes.constant(0))
            with counting(builder, 0, rows, 1) as row:
                value = lanes.load(matrix, builder.add(builder.mul(row, width), column), mask)
                builder.store(lanes.add(builder.load(total), value), total)
            lanes.store(builder.load(total), target, column, mask)

        lanes.sweep(width, add)

    return types.void(*[types.int64] * 4), generate


@intrinsic
def exponentials(_: Any, target: Any, source: Any, size: Any) -> Any:
    """Store exp(x − the highest x) for each x of a row. Returns the highest x, and the sum of what was stored."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        lanes, (target, source, size) = Lanes.filling(builder, "float32"), args
        lowest, series = lanes.constant(-math.inf), Series(lanes)
        peaks, sums = (cgutils.alloca_once_value(builder, start) for start in (lowest, lanes.constant(0)))

        def read(at: ir.Value, mask: Any) -> ir.Value:
            x = lanes.load(source, at, mask)
            return x if mask is None else builder.select(mask, x, lowest)

        def larger(a: ir.Value, b: ir.Value) -> ir.Value:
            return lanes.pick(a, ">", b, a, b)

        def add(at: ir.Value, mask: Any) -> None:
            value = series.exp(lanes.subtract(read(at, mask), lanes.splat(highest)))
            lanes.store(value, target, at, mask)
            builder.store(builder.fadd(builder.load(sums), value), sums)

        lanes.sweep(size, lambda at, mask: builder.store(larger(read(at, mask), builder.load(peaks)), peaks))
        highest = lanes.fold(builder.load(peaks), larger)
        lanes.sweep(size, add)
        return context.make_tuple(builder, signature.return_type, [highest, lanes.total(builder.load(sums))])

    return types.UniTuple(types.float32, 2)(*[types.int64] * 3), generate


@intrinsic
def scale(_: Any, row: Any, size: Any, factor: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> None:
        lanes, (row, size, factor) = Lanes.filling(builder, "float32"), args

        def multiply(at: ir.Value, mask: Any) -> None:
            lanes.store(builder.fmul(lanes.load(row, at, mask), lanes.splat(factor)), row, at, mask)

        lanes.sweep(size, multiply)

    return types.void(types.int64, types.int64, types.float32), generate


@intrinsic
def ramps(_: Any, target: Any, number: Any, table: Any, stride: Any, size: Any) -> Any:
    """Store a number's piecewise-linear code. The table has the four rows of `Code.ramps`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> None:
        lanes, (target, number, table, stride, size) = Lanes.filling(builder, "float32"), args

        def store(at: ir.Value, mask: Any) -> None:
            places = (builder.add(at, builder.mul(stride, stride.type(row))) for row in range(4))
            edge, slope, rise, mean = (lanes.load(table, place, mask) for place in places)
            x, zero = lanes.multiply(lanes.subtract(lanes.splat(number), edge), slope), lanes.constant(0)
            x = lanes.pick(x, ">", zero, x, zero)
            lanes.store(lanes.subtract(lanes.pick(rise, ">", x, x, rise), mean), target, at, mask)

        lanes.sweep(size, store)

    return types.void(types.int64, types.float32, *[types.int64] * 3), generate

"""The product of small row-major matrices, in LLVM.

A BLAS call costs more than the whole product of a small network's layer, and its result can depend on its
number of threads. This keeps a tile of the result in registers, and always adds in the same order.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from schuss.kernels.lanes import BYTES, I64, Lanes, counting, least, pointer, registers

_DEPTH = 256  # terms added in one pass, so that their rows of B stay in the first-level cache
_WIDEST = 3  # vectors across a tile


class Product(NamedTuple):
    """The arguments of C = bias + A·B, where C is m by n and B is k by n. Strides count elements."""

    c: ir.Value
    a: ir.Value
    a_row_stride: ir.Value
    a_column_stride: ir.Value
    b: ir.Value
    b_row_stride: ir.Value
    m: ir.Value
    n: ir.Value
    k: ir.Value
    bias: ir.Value = I64(0)
    """The address of one row that is added to every row of C, or 0."""
    gate: ir.Value = I64(0)
    """The address of a matrix like C, or 0. Where it is 0 or less, C becomes 0. If it is C, that is a ReLU."""
    upper: ir.Value = I64(0)
    """If it is 1, the blocks below the diagonal are left out. `write_mirror` completes a symmetric C."""


def write_product(lanes: Lanes, args: Sequence[ir.Value]) -> None:
    builder, p = lanes.builder, Product(*args)
    column = cgutils.alloca_once(builder, I64)
    band = builder.select(cgutils.is_null(builder, p.upper), p.m, I64(lanes.count))
    with counting(builder, 0, p.k, _DEPTH) as depth, counting(builder, 0, p.m, band) as first:
        rows = first, least(builder, builder.add(first, band), p.m)
        builder.store(first, column)
        choose, done = builder.append_basic_block("choose"), builder.append_basic_block("done")
        builder.branch(choose)
        builder.position_at_end(choose)
        left = builder.load(column)
        remaining = builder.sub(p.n, left)
        vectors = builder.udiv(builder.add(remaining, I64(lanes.count - 1)), I64(lanes.count))
        # Four vectors go as two and two: a tile of one vector has too little to do for each load.
        width = builder.select(builder.icmp_signed("==", vectors, I64(4)), I64(2), least(builder, vectors, _WIDEST))
        covered = least(builder, builder.mul(width, I64(lanes.count)), remaining)
        builder.store(builder.add(left, covered), column)
        excess = builder.urem(covered, I64(lanes.count))
        # A negative case is a panel whose last vector is not full.
        cases = builder.switch(builder.select(cgutils.is_null(builder, excess), width, builder.neg(width)), done)
        for case in (sign * width for width in range(1, _WIDEST + 1) for sign in (1, -1)):
            cases.add_case(I64(case), block := builder.append_basic_block("panel"))
            builder.position_at_end(block)
            _write_panel(lanes, p, depth, rows, left, abs(case), excess if case < 0 else None)
            builder.branch(choose)
        builder.position_at_end(done)


def _write_panel(
    lanes: Lanes,
    p: Product,
    depth: ir.Value,
    rows: tuple[ir.Value, ir.Value],
    left: ir.Value,
    width: int,
    excess: ir.Value | None,
) -> None:
    """Some rows of a few columns: in tiles as high as the registers allow, and the rest in lower ones."""
    builder, (top, end), highest = lanes.builder, rows, registers().number // (_WIDEST + 1)
    # Each sum waits for its last term, so a tile of one vector takes no longer for being high. If three or more rows
    # are left, they go in one such tile, which repeats the last of them.
    for height, repeats in ((highest, 0), *[(highest, highest - 3)] * (width == 1), (2, 0), (1, 0)):
        filled = builder.and_(builder.add(builder.sub(end, top), I64(repeats)), I64(-height))
        bottom = least(builder, builder.add(top, filled), end)
        arguments = [depth, top, bottom, left, I64(0) if excess is None else excess, *p]
        is_needed = builder.icmp_signed("<", top, bottom)
        with builder.if_then(is_needed), lanes.apart(arguments) as (its, (start, first, stop, column, count, *fields)):
            masks = [None] * (width - 1) + [None if excess is None else its.first(count)]
            with counting(its.builder, first, stop, height) as row:
                last = its.builder.sub(its.builder.sub(stop, row), I64(1))
                offsets = [least(its.builder, last, i) if i >= height - repeats else I64(i) for i in range(height)]
                _write_tile(its, Product(*fields), start, row, offsets, column, masks)
        top = builder.select(is_needed, bottom, top)


def _write_tile(
    lanes: Lanes,
    p: Product,
    depth: ir.Value,
    top: ir.Value,
    offsets: list[ir.Value],
    left: ir.Value,
    masks: list[ir.Value],
) -> None:
    """The tile's rows lie at `offsets` from `top`."""
    builder, zero = lanes.builder, lanes.constant(0)
    columns = [(j * lanes.count, mask) for j, mask in enumerate(masks)]
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in columns] for _ in offsets]

    def advanced(address: ir.Value, elements: ir.Value) -> ir.Value:
        return builder.add(address, builder.mul(elements, I64(BYTES[lanes.precision])))

    def cells(matrix: ir.Value, stride: ir.Value) -> list[tuple[Any, ...]]:
        """Each sum of the tile, with the address of its row in a matrix, its column and its mask."""
        corner = advanced(matrix, builder.add(builder.mul(top, stride), left))
        rows = [advanced(corner, builder.mul(offset, stride)) for offset in offsets]
        return [
            (total, row, *at)
            for row, its in zip(rows, sums, strict=True)
            for total, at in zip(its, columns, strict=True)
        ]

    with builder.if_else(cgutils.is_null(builder, depth)) as (starting, resuming):
        with starting, builder.if_then(cgutils.is_not_null(builder, p.bias)):
            for total, *place in cells(p.bias, I64(0)):
                builder.store(lanes.load(*place), total)
        with resuming:
            for total, *place in cells(p.c, p.n):
                builder.store(lanes.load(*place), total)

    end = least(builder, builder.add(depth, I64(_DEPTH)), p.k)
    corner = advanced(p.a, builder.mul(top, p.a_row_stride))
    with counting(builder, depth, end, 1) as term:
        b_row = advanced(p.b, builder.add(builder.mul(term, p.b_row_stride), left))
        b = [lanes.load(b_row, *at) for at in columns]
        a_column = advanced(corner, builder.mul(term, p.a_column_stride))
        for offset, totals in zip(offsets, sums, strict=True):
            place = pointer(builder, a_column, lanes.element, builder.mul(offset, p.a_row_stride))
            a = lanes.splat(builder.load(place))
            for total, vector in zip(totals, b, strict=True):
                builder.store(lanes.intrinsic("fmuladd", a, vector, builder.load(total)), total)

    gated = builder.and_(cgutils.is_not_null(builder, p.gate), builder.icmp_signed("==", end, p.k))
    with builder.if_then(gated), builder.if_else(builder.icmp_signed("==", p.gate, p.c)) as (by_itself, by_another):
        with by_itself:
            for total in (total for totals in sums for total in totals):
                builder.store(lanes.pick(zero, ">", builder.load(total), zero, builder.load(total)), total)
        with by_another:
            for total, *place in cells(p.gate, p.n):
                builder.store(lanes.pick(lanes.load(*place), "<=", zero, zero, builder.load(total)), total)
    for total, *place in cells(p.c, p.n):
        lanes.store(builder.load(total), *place)


def write_dots(lanes: Lanes, args: Sequence[ir.Value]) -> None:
    """C = bias + A·Bᵀ as plain dot products, for a B of so few rows that they would not fill a vector."""
    builder, (c, a, b, m, n, k, bias) = lanes.builder, args
    sums = cgutils.alloca_once(builder, lanes.type)
    with counting(builder, 0, n, 1) as column, counting(builder, 0, m, 1) as row:

        def add(term: ir.Value, mask: ir.Value) -> None:
            x, y = (lanes.load(at, builder.add(builder.mul(i, k), term), mask) for at, i in ((a, row), (b, column)))
            builder.store(lanes.intrinsic("fmuladd", x, y, builder.load(sums)), sums)

        builder.store(lanes.constant(0), sums)
        lanes.sweep(k, add)
        total = builder.fadd(
            lanes.total(builder.load(sums)), builder.load(pointer(builder, bias, lanes.element, column))
        )
        builder.store(total, pointer(builder, c, lanes.element, builder.add(builder.mul(row, n), column)))

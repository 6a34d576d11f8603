"""The product of row-major matrices, in LLVM.

A BLAS call costs more than the whole product of a small network's layer, and its result can depend on its
number of threads. This keeps a tile of the result in registers, and always adds in the same order.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from schuss.kernels.lanes import BYTES, I64, Lanes, counting, integer, least, pointer, registers

_DEPTH = 256  # terms added in one pass, so that their rows of B stay in the first-level cache
_WIDEST = 3  # vectors across a tile
# A large product copies so many terms at a time, and of each so many bytes of A and of B: 128 KB of the stack.
_PACKED_DEPTH, _PACKED_BYTES = 128, (256, 768)

_Span = tuple[ir.Value, ir.Value]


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
    """Unless it is 0, blocks below the diagonal may be left out. `write_mirror` completes a symmetric C.

    It is 1 plus the number of C's first row within the whole symmetric matrix, which must be a multiple of 64.
    """


class _Block(NamedTuple):
    """The terms, rows and columns of a part of the work, each from the first up to the second."""

    start: ir.Value
    stop: ir.Value
    top: ir.Value
    bottom: ir.Value
    left: ir.Value
    right: ir.Value
    ahead: ir.Value
    """The address of rows of A that a later block will need, or 0. Their column stride follows."""
    ahead_stride: ir.Value


def write_product(lanes: Lanes, args: Sequence[ir.Value]) -> None:
    builder, p = lanes.builder, Product(*args)
    # LLVM copies this function into both of its callers, which then share the tiles.
    with lanes.function([I64] * (len(p) + len(_Block._fields)), "alwaysinline") as (its, fields):
        _write_block(its, Product(*fields[: len(p)]), _Block(*fields[len(p) :]))
    add_block = its.builder.function
    with builder.if_else(_is_large(lanes, p), likely=False) as (large, small):
        with large, lanes.apart(p) as (its, fields):
            _write_packed(its, Product(*fields), add_block)
        with small:
            band = builder.select(cgutils.is_null(builder, p.upper), p.m, I64(lanes.count))
            with _spans(builder, 0, p.k, _DEPTH) as terms, _spans(builder, 0, p.m, band) as rows:
                builder.call(add_block, [*p, *terms, *rows, _first_column(builder, p, rows[0]), p.n, I64(0), I64(0)])


def _is_large(lanes: Lanes, p: Product) -> ir.Value:
    """Whether copying pays: the matrices outgrow the cache, or the terms lie a multiple of 1 KB apart."""
    builder, kilobyte = lanes.builder, 1024 // BYTES[lanes.precision]

    def reaches(value: ir.Value, limit: int) -> ir.Value:
        return builder.icmp_signed(">=", value, I64(limit))

    pays = builder.and_(reaches(p.m, 64), reaches(builder.mul(p.n, p.k), 2**20))
    for stride in (p.a_column_stride, p.b_row_stride):
        collides = cgutils.is_null(builder, builder.urem(stride, I64(kilobyte)))
        pays = builder.or_(pays, builder.and_(collides, reaches(stride, 2 * kilobyte)))
    return builder.and_(pays, builder.and_(reaches(p.m, 8), reaches(p.k, 64)))


def _write_packed(lanes: Lanes, p: Product, add_block: ir.Function) -> None:
    """Work on copies of blocks. Rows that lie a large power of 2 apart push each other out of the cache."""
    builder, (height, width) = lanes.builder, (size // BYTES[lanes.precision] for size in _PACKED_BYTES)
    buffer = builder.alloca(lanes.element, _PACKED_DEPTH * (height + width))
    buffer.align = 64
    a_copy = builder.ptrtoint(buffer, I64)
    b_copy = _advanced(lanes, a_copy, _PACKED_DEPTH, height)

    def pack(target: ir.Value, length: int, source: ir.Value, stride: ir.Value, terms: _Span, span: _Span) -> ir.Value:
        """Copy a span of each term's row. Return where the whole matrix would start, if its stride were `length`."""
        origin, size = _advanced(lanes, target, terms[0], -length), builder.sub(span[1], span[0])
        with counting(builder, *terms, 1) as term:
            row = _advanced(lanes, _advanced(lanes, source, term, stride), span[0])
            copy = _advanced(lanes, origin, term, length)
            lanes.sweep(size, lambda at, mask: lanes.store(lanes.load(row, at, mask), copy, at))
        return _advanced(lanes, origin, span[0], -1)

    corner, is_whole = _first_column(builder, p, I64(0)), cgutils.is_null(builder, p.upper)
    with _spans(builder, corner, p.n, width) as (left, right), _spans(builder, 0, p.k, _PACKED_DEPTH) as terms:
        q = p._replace(b=pack(b_copy, width, p.b, p.b_row_stride, terms, (left, right)), b_row_stride=I64(width))
        bottom = builder.select(is_whole, p.m, least(builder, p.m, builder.sub(right, corner)))
        with _spans(builder, 0, bottom, height) as rows:
            first = _first_column(builder, p, rows[0])
            block = [*terms, *rows, builder.select(builder.icmp_signed("<", first, left), left, first), right]
            block += [_advanced(lanes, p.a, height, p.a_row_stride), p.a_column_stride]
            with builder.if_else(builder.icmp_signed("==", p.a_row_stride, I64(1))) as (transposed, plain):
                with transposed:
                    a = pack(a_copy, height, p.a, p.a_column_stride, terms, rows)
                    builder.call(add_block, [*q._replace(a=a, a_column_stride=I64(height)), *block])
                with plain:
                    builder.call(add_block, [*q, *block])


@contextmanager
def _spans(builder: ir.IRBuilder, start: int | ir.Value, stop: ir.Value, step: int | ir.Value) -> Iterator[_Span]:
    with counting(builder, start, stop, step) as first:
        yield first, least(builder, builder.add(first, integer(step)), stop)


def _first_column(builder: ir.IRBuilder, p: Product, row: ir.Value) -> ir.Value:
    return builder.select(cgutils.is_null(builder, p.upper), I64(0), builder.add(row, builder.sub(p.upper, I64(1))))


def _advanced(lanes: Lanes, address: ir.Value, steps: int | ir.Value, stride: int | ir.Value = 1) -> ir.Value:
    elements = lanes.builder.mul(integer(steps), integer(stride))
    return lanes.builder.add(address, lanes.builder.mul(elements, I64(BYTES[lanes.precision])))


def _write_block(lanes: Lanes, p: Product, block: _Block) -> None:
    builder = lanes.builder
    column = cgutils.alloca_once_value(builder, block.left)
    choose, done = builder.append_basic_block("choose"), builder.append_basic_block("done")
    builder.branch(choose)
    builder.position_at_end(choose)
    left = builder.load(column)
    remaining = builder.sub(block.right, left)
    vectors = builder.udiv(builder.add(remaining, I64(lanes.count - 1)), I64(lanes.count))
    # Four vectors go as two and two: a tile of one vector has too little to do for each load.
    width = builder.select(builder.icmp_signed("==", vectors, I64(4)), I64(2), least(builder, vectors, _WIDEST))
    covered = least(builder, builder.mul(width, I64(lanes.count)), remaining)
    builder.store(builder.add(left, covered), column)
    excess = builder.urem(covered, I64(lanes.count))
    # A negative case is a panel whose last vector is not full.
    cases = builder.switch(builder.select(cgutils.is_null(builder, excess), width, builder.neg(width)), done)
    for case in (sign * width for width in range(1, _WIDEST + 1) for sign in (1, -1)):
        cases.add_case(I64(case), panel := builder.append_basic_block("panel"))
        builder.position_at_end(panel)
        _write_panel(lanes, p, block._replace(left=left), abs(case), excess if case < 0 else None)
        builder.branch(choose)
    builder.position_at_end(done)


def _write_panel(lanes: Lanes, p: Product, block: _Block, width: int, excess: ir.Value | None) -> None:
    """Some rows of a few columns: in tiles as high as the registers allow, and the rest in lower ones."""
    builder, top, end, highest = lanes.builder, block.top, block.bottom, registers().number // (_WIDEST + 1)
    # Each sum waits for its last term, so a tile of one vector takes no longer for being high. If three or more rows
    # are left, they go in one such tile, which repeats the last of them.
    tiles = [(highest, 0, False), *[(highest, highest - 3, False)] * (width == 1), (2, 0, False), (1, 0, False)]
    # Only the usual tile of a large product prefetches, so that small products do not pay for it.
    for height, repeats, prefetches in [(highest, 0, True)] * (width == _WIDEST and excess is None) + tiles:
        filled = builder.and_(builder.add(builder.sub(end, top), I64(repeats)), I64(-height))
        bottom = least(builder, builder.add(top, filled), end)
        arguments = [block.start, block.stop, top, bottom, block.left, I64(0) if excess is None else excess, *p]
        is_needed = builder.icmp_signed("<", top, bottom)
        if prefetches:
            arguments += [block.ahead, block.ahead_stride]
            is_needed = builder.and_(is_needed, cgutils.is_not_null(builder, block.ahead))
        with builder.if_then(is_needed), lanes.apart(arguments) as (its, given):
            depth, deepest, first, stop, column, count, *fields = given
            product, ahead = Product(*fields[: len(p)]), fields[len(p) :]
            masks = [None] * (width - 1) + [None if excess is None else its.first(count)]
            with counting(its.builder, first, stop, height) as row:
                last = its.builder.sub(its.builder.sub(stop, row), I64(1))
                offsets = [least(its.builder, last, i) if i >= height - repeats else I64(i) for i in range(height)]
                _write_tile(its, product, (depth, deepest), row, offsets, column, masks, ahead)
        top = builder.select(is_needed, bottom, top)


def _write_tile(
    lanes: Lanes,
    p: Product,
    terms: _Span,
    top: ir.Value,
    offsets: list[ir.Value],
    left: ir.Value,
    masks: list[ir.Value],
    ahead: list[ir.Value],
) -> None:
    """The tile's rows lie at `offsets` from `top`. `ahead` is empty, or the last two fields of a `_Block`."""
    builder, zero, (depth, end) = lanes.builder, lanes.constant(0), terms
    columns = [(j * lanes.count, mask) for j, mask in enumerate(masks)]
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in columns] for _ in offsets]
    advanced = partial(_advanced, lanes)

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

    if ahead:  # the tile below
        for _, row, column, _ in cells(advanced(p.c, len(offsets), p.n), p.n):
            lanes.prefetch(row, I64(column))
    corner = advanced(p.a, builder.mul(top, p.a_row_stride))
    with counting(builder, depth, end, 1) as term:
        b_row = advanced(p.b, builder.add(builder.mul(term, p.b_row_stride), left))
        b = [lanes.load(b_row, *at) for at in columns]
        a_column = advanced(corner, builder.mul(term, p.a_column_stride))
        if ahead:  # one row for each term, in turn
            row = builder.add(top, builder.urem(term, I64(len(offsets))))
            lanes.prefetch(advanced(ahead[0], term, ahead[1]), builder.mul(row, p.a_row_stride))
        for offset, totals in zip(offsets, sums, strict=True):
            place = pointer(builder, a_column, lanes.element, builder.mul(offset, p.a_row_stride))
            a = lanes.splat(builder.load(place))
            for total, vector in zip(totals, b, strict=True):
                builder.store(lanes.multiply_add(a, vector, builder.load(total)), total)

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

"""The transpose of a row-major matrix, in LLVM."""

from collections.abc import Callable, Sequence
from functools import partial

from llvmlite import ir
from numba.core import cgutils

from schuss.kernels.lanes import I32, I64, Lanes, least


def write_transpose(lanes: Lanes, args: Sequence[ir.Value]) -> None:
    _write_blocks(lanes, args, lambda top, left: cgutils.true_bit)


def write_mirror(lanes: Lanes, args: Sequence[ir.Value]) -> None:
    """mirror(matrix, side) copies the blocks above a square matrix's diagonal to their places below it."""
    matrix, side = args
    _write_blocks(lanes, (matrix, side, matrix, side, side), partial(lanes.builder.icmp_signed, "<"))


def _write_blocks(lanes: Lanes, args: Sequence[ir.Value], wanted: Callable[[ir.Value, ir.Value], ir.Value]) -> None:
    builder, (target, target_stride, source, rows, columns) = lanes.builder, args
    side = lanes.count

    def block(top: ir.Value, left: ir.Value, height: ir.Value | None, width: ir.Value | None) -> None:
        vectors = []
        for i in range(side):
            row = builder.add(top, I64(i))
            row = row if height is None else least(builder, row, builder.sub(rows, I64(1)))
            vectors.append(lanes.load(source, builder.add(builder.mul(row, columns), left), width))
        for _ in range(side.bit_length() - 1):  # log2(side) perfect shuffles transpose a square
            vectors = [
                builder.shuffle_vector(upper, lower, lanes.of(I32)(_interleaving(side, half)))
                for upper, lower in zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
                for half in (0, 1)
            ]
        for j, vector in enumerate(vectors):
            column = builder.add(left, I64(j))
            with builder.if_then(builder.icmp_signed("<", column, columns) if width else cgutils.true_bit):
                lanes.store(vector, target, builder.add(builder.mul(column, target_stride), top), height)

    def band(top: ir.Value, height: ir.Value | None) -> None:
        def block_if_wanted(left: ir.Value, width: ir.Value | None) -> None:
            with builder.if_then(wanted(top, left)):
                block(top, left, height, width)

        lanes.sweep(columns, block_if_wanted)

    lanes.sweep(rows, band)


def _interleaving(side: int, half: int) -> list[ir.Value]:
    return [I32(half * side // 2 + lane // 2 + lane % 2 * side) for lane in range(side)]

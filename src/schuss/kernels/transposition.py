"""The transpose of a row-major matrix, in LLVM."""

from collections.abc import Sequence

from llvmlite import ir
from numba.core import cgutils

from schuss.kernels.lanes import I32, I64, Lanes, least


def write_transpose(lanes: Lanes, args: Sequence[ir.Value]) -> None:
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

    lanes.sweep(rows, lambda top, height: lanes.sweep(columns, lambda left, width: block(top, left, height, width)))


def _interleaving(side: int, half: int) -> list[ir.Value]:
    return [I32(half * side // 2 + lane // 2 + lane % 2 * side) for lane in range(side)]

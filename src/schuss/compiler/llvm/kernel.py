"""Compile a stage's description into a kernel: a C function that runs the stage on one tensor.

    kernel(row, scratch, words, start, stop)

`row` is the address of the tensor's row of the table, and `words` that of the entry's words. A kernel that can be
divided among threads covers only the blocks from `start` up to `stop`. The blocks depend on nothing but the tensor's
size, so the number of threads changes no result.
"""

from collections.abc import Sequence
from functools import reduce
from hashlib import sha256
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from schuss.compiler.llvm.entries import Loop, Routine
from schuss.compiler.llvm.loops import Arguments, Loops, write_scalars
from schuss.compiler.program import DECOMPOSITIONS
from schuss.compiler.table import Column
from schuss.kernels import decompositions, matrices
from schuss.kernels.compiling import machine_function, once
from schuss.kernels.lanes import BYTES, I64, Lanes, counting
from schuss.kernels.product import Product

_ROWS = 64  # the grain of a product or a transpose


@once
def kernel_for(described: Loop | Routine) -> Any:
    """Return the compiled kernel. It has an `address`."""
    if isinstance(described, Routine) and described.op in DECOMPOSITIONS:
        decompositions.linked(described.op)
    elif isinstance(described, Routine) and described.op != "add_parts":
        matrices.linked(described.op, described.precision)

    def write(builder: ir.IRBuilder, args: Sequence[ir.Value]) -> None:
        given = Arguments(builder, *args)
        if isinstance(described, Routine):
            (_write_adding if described.op == "add_parts" else _write_call)(given, described)
        elif described.rank:
            Loops(given, described).write()
        else:
            write_scalars(given, described)

    return machine_function(f"stage_{sha256(repr(described).encode()).hexdigest()[:20]}", 5, write)


def _write_adding(given: Arguments, routine: Routine) -> None:
    """Add the blocks' parts of a sum, in their order."""
    builder, (slot,), size = given.builder, routine.slots, given.word(0)
    wide, blocks = Lanes.filling(builder, "float64"), given.field(Column.BLOCKS)
    parts, target, own = given.partial_sums(given.word(1)), given.address(slot), Lanes(builder, slot.dtype, wide.count)

    def add(index: ir.Value, mask: Any) -> None:
        total = cgutils.alloca_once_value(builder, wide.constant(0))
        with counting(builder, 0, blocks, 1) as block:
            part = wide.load(parts, builder.add(builder.mul(block, size), index), mask)
            builder.store(builder.fadd(builder.load(total), part), total)
        own.store(builder.fptrunc(builder.load(total), own.type), target, index, mask)

    wide.sweep(size, add)


def _write_call(given: Arguments, routine: Routine) -> None:
    builder, op, lanes = given.builder, routine.op, Lanes.filling(given.builder, routine.precision)
    rows, columns, (target, *operands) = given.word(0), given.word(1), map(given.address, routine.slots)

    def advanced(start: ir.Value, *factors: ir.Value) -> ir.Value:
        return builder.add(start, reduce(builder.mul, factors, I64(BYTES[lanes.precision])))

    if op == "mirror":
        matrices.write_call(lanes, op, [target, rows])
    elif op in DECOMPOSITIONS:
        matrices.write_call(lanes, op, [target, *operands, rows, columns, given.work(), given.word(2)])
    elif op == "transpose":
        top, bottom = given.part(columns, _ROWS, given.start, given.stop)
        source, height = advanced(operands[0], top, rows), builder.sub(bottom, top)
        matrices.write_call(lanes, op, [advanced(target, top), columns, source, height, rows])
    else:
        (a, b), terms, is_symmetric = operands, given.word(2), given.word(4)
        is_transposed = cgutils.is_not_null(builder, given.word(3))
        if op != "matmul":  # the operands' copies in pairs lie in the work memory
            half = builder.lshr(builder.add(terms, I64(1)), I64(1))
            copies = given.work(), advanced(given.work(), rows, half)
            if op == "pair":
                lines, each = (builder.select(is_transposed, *pair) for pair in ((I64(1), rows), (rows, I64(1))))
                for copy, source, count, width in ((copies[0], a, lines, each), (copies[1], b, I64(1), columns)):
                    matrices.write_call(
                        lanes, op, [copy, source, count, builder.mul(terms, width), builder.mul(half, width)]
                    )
                return
            (a, b), terms = copies, half
        top, bottom = given.part(rows, _ROWS, given.start, given.stop)
        down, across = (builder.select(is_transposed, *pair) for pair in ((I64(1), terms), (rows, I64(1))))
        c, height = advanced(target, top, columns), builder.sub(bottom, top)
        upper = builder.mul(is_symmetric, builder.add(top, I64(1)))
        with builder.if_then(builder.icmp_signed("<", top, bottom)):
            product = Product(c, advanced(a, top, down), down, across, b, columns, height, columns, terms, upper=upper)
            matrices.write_call(lanes, op, product)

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

_ROWS = 64  # of a product or a transpose, in a block at least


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
        top, bottom = given.part(rows, _ROWS, given.start, given.stop)
        terms, down, across, is_symmetric = map(given.word, range(2, 6))
        upper = builder.mul(is_symmetric, builder.add(top, I64(1)))
        c, a, height = advanced(target, top, columns), advanced(operands[0], top, down), builder.sub(bottom, top)
        with builder.if_then(builder.icmp_signed("<", top, bottom)):
            product = Product(c, a, down, across, operands[1], columns, height, columns, terms, upper=upper)
            matrices.write_call(lanes, op, product)

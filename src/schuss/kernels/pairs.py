"""Products in bfloat16, on processors that multiply and add two such numbers in the time of one float32.

Two terms of a product share the 32 bits of a float32, so the usual product serves, with half the terms.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import binding, ir

from schuss.kernels.lanes import I32, Lanes, counting
from schuss.kernels.product import write_product


class _Pairs(Lanes):
    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        """In assembly, since the types of LLVM's intrinsic have changed between versions."""
        kind = ir.FunctionType(self.type, [self.type] * 3)
        return self.builder.asm(kind, "vdpbf16ps $3, $2, $0", "=v,0,v,v", [c, a, b], side_effect=False)


def write_paired_product(lanes: Lanes, args: Sequence[ir.Value]) -> None:
    binding.initialize_native_asmparser()
    write_product(_Pairs(lanes.builder, lanes.precision, lanes.count), args)


def write_pair(lanes: Lanes, args: Sequence[ir.Value]) -> None:
    """pair(target, source, rows, length, half) joins a row's first `half` numbers with the rest, or with 0."""
    builder, (target, source, rows, length, half) = lanes.builder, args
    with counting(builder, 0, rows, 1) as row:

        def join(at: ir.Value, mask: Any) -> None:
            first, rest = builder.add(builder.mul(row, length), at), builder.sub(builder.sub(length, half), at)
            halves = lanes.load(source, first, mask), lanes.load(source, builder.add(first, half), lanes.first(rest))
            low, high = (builder.zext(lanes.narrow(each, "bfloat16"), lanes.of(I32)) for each in halves)
            both = builder.or_(low, builder.shl(high, lanes.constant(16, I32)))
            lanes.store(builder.bitcast(both, lanes.type), target, builder.add(builder.mul(row, half), at), mask)

        lanes.sweep(half, join)

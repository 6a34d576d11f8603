"""The matrix routines, compiled once and called by name from kernels and from Numba code."""

from collections.abc import Sequence
from typing import Any

from llvmlite import binding, ir
from numba import types

from schuss.kernels.compiling import machine_function, once
from schuss.kernels.lanes import Lanes, call
from schuss.kernels.pairs import write_pair, write_paired_product
from schuss.kernels.product import Product, write_dots, write_product
from schuss.kernels.transposition import write_mirror, write_transpose

_ROUTINES = {
    "matmul": (len(Product._fields), write_product),
    "dots": (7, write_dots),
    "transpose": (5, write_transpose),
    "mirror": (2, write_mirror),
}
_IN_BFLOAT16 = {"pair": (5, write_pair), "paired_matmul": (len(Product._fields), write_paired_product)}


def symbol(routine: str, precision: str) -> str:
    return f"schuss_{routine}_{precision}"


def _for_numba(routine: str) -> Any:
    return types.ExternalFunction(symbol(routine, "float32"), types.void(*[types.int64] * _ROUTINES[routine][0]))


matmul = _for_numba("matmul")
"""Takes the fields of `Product`."""

dots = _for_numba("dots")
"""dots(c, a, b, m, n, k, bias) sets C = bias + A·Bᵀ."""

transpose = _for_numba("transpose")
"""transpose(target, target_stride, source, rows, columns)."""


def write_call(lanes: Lanes, routine: str, args: Sequence[ir.Value]) -> None:
    call(lanes.builder, symbol(routine, lanes.precision), ir.VoidType(), args)


def link(precision: str) -> None:
    """Compile or load the routines. This must come before any code that calls them is compiled or loaded."""
    for routine in _ROUTINES:
        linked(routine, precision)


@once
def linked(routine: str, precision: str) -> Any:
    """One routine. `ctypes` calls it from Python."""
    arity, write = (_ROUTINES | _IN_BFLOAT16)[routine]
    name = symbol(routine, precision)
    function = machine_function(name, arity, lambda builder, args: write(Lanes.filling(builder, precision), args))
    binding.add_symbol(name, function.address)
    return function

"""A program's elementwise operations in LLVM."""

from collections.abc import Callable
from functools import partial

from llvmlite import ir

from schuss.kernels.lanes import Lanes, call
from schuss.kernels.series import Series

TRANSCENDENTAL = {"exp": "exp", "expm1": "expm1", "log": "log", "log1p": "log1p", "power": "pow"}
"""The operations that are a series on vectors, and the C library's names for them on scalars."""


def operations(lanes: Lanes, dtype: str) -> dict[str, Callable[..., ir.Value]]:
    """Return the function that writes each operation, for weights that are stored as `dtype`."""
    builder = lanes.builder

    def extreme(comparison: str, a: ir.Value, b: ir.Value) -> ir.Value:
        return lanes.pick(a, "==", a, lanes.pick(a, comparison, b, a, b), a)

    def from_library(name: str, *args: ir.Value) -> ir.Value:
        return call(builder, name, lanes.type, args)

    series = Series(lanes)
    return {
        "add": lanes.add,
        "subtract": lanes.subtract,
        "multiply": lanes.multiply,
        "divide": builder.fdiv,
        "negative": builder.fneg,
        "abs": partial(lanes.intrinsic, "fabs"),
        "sqrt": partial(lanes.intrinsic, "sqrt"),
        "maximum": partial(extreme, ">"),
        "minimum": partial(extreme, "<"),
        "less": partial(builder.fcmp_ordered, "<"),
        "less_equal": partial(builder.fcmp_ordered, "<="),
        "equal": partial(builder.fcmp_ordered, "=="),
        "not_equal": partial(builder.fcmp_unordered, "!="),
        "logical_and": builder.and_,
        "logical_or": builder.or_,
        "logical_not": builder.not_,
        "where": builder.select,
        "coarse": lambda x: x,
        "narrow": lambda x: lanes.widen(lanes.narrow(x, dtype), dtype),
        **{
            op: getattr(series, op) if lanes.count > 1 else partial(from_library, name)
            for op, name in TRANSCENDENTAL.items()
        },
    }

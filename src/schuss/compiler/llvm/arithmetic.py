"""A program's elementwise operations in LLVM."""

import math
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from llvmlite import ir

from schuss.compiler.arrays.interpreter import NUMPY
from schuss.compiler.program import Program
from schuss.kernels.lanes import Lanes, call
from schuss.kernels.series import Series

TRANSCENDENTAL = {"exp": "exp", "expm1": "expm1", "log": "log", "log1p": "log1p", "power": "pow"}
"""The operations that are a series on vectors, and the C library's names for them on scalars."""

_SAFE_EXPONENT = 88  # e to this power is finite in float32


def is_series(op: str) -> bool:
    """Of an operation as `cheapest` names it."""
    return op.partition("_of_")[0] in TRANSCENDENTAL


def cheapest(program: Program, at: int) -> str:
    """A node's operation, or a cheaper one that serves for its arguments."""
    op, args, _, _ = program.nodes[at]
    if op in ("add", "subtract"):
        # The program alone decides what is fused, so a result does not depend on the dtype or on the loop.
        sides = [side for side, arg in zip(("left", "right"), args, strict=True) if arg in _fusible(program)]
        return f"{op}_fusing_{sides[0]}" if sides else op
    if op in ("maximum", "minimum") and not program.nodes[args[1]].shape and _constant_value(program, args[1]) != 0:
        return "at_least" if op == "maximum" else "at_most"  # a limit of 0 could flip a sign
    if op == "log" and (bounds := _bounds(program, args[0]))[0] >= 0:
        limits = np.finfo(program.precision)
        return (
            "log_of_normal"
            if float(limits.tiny) <= bounds[0] and bounds[1] <= float(limits.max)
            else "log_of_magnitude"
        )
    if op == "expm1" and _bounds(program, args[0])[1] <= _SAFE_EXPONENT:
        return "expm1_of_capped"
    return op


@lru_cache(maxsize=4096)
def _bounds(program: Program, at: int) -> tuple[float, float]:
    """The least and the most that a node can be, if it is not NaN."""
    op, args, _, _ = program.nodes[at]
    if op in ("maximum", "minimum"):
        low, high = map(max if op == "maximum" else min, *(_bounds(program, arg) for arg in args))
        return low, high
    if not math.isnan(value := _constant_value(program, at)):
        return value, value
    return 0 if op == "abs" else -math.inf, math.inf


@lru_cache(maxsize=64)
def _fusible(program: Program) -> set[int]:
    """The elementwise products that are used once, so that nothing else sees them rounded."""
    uses = Counter([*program.results.values(), *(arg for node in program.nodes for arg in node.args)])
    return {at for at, node in enumerate(program.nodes) if node.op == "multiply" and node.shape and uses[at] == 1}


@lru_cache(maxsize=4096)
def _constant_value(program: Program, at: int) -> float:
    """NaN unless the node follows from constants alone."""
    node, constant = program.nodes[at], program.constant(at)
    if node.shape or not node.args:
        return math.nan if constant is None else constant
    values = {arg: _constant_value(program, arg) for arg in node.args}
    if any(map(math.isnan, values.values())):
        return math.nan
    return NUMPY.compute(program, {}, values, [at])[0]


def operations(lanes: Lanes, dtype: str) -> dict[str, Callable[..., ir.Value]]:
    """Return the function that writes each operation, for weights that are stored as `dtype`."""
    builder = lanes.builder

    def extreme(comparison: str, a: ir.Value, b: ir.Value) -> ir.Value:
        """Only `a` is tested for NaN. If it is the same for all elements, LLVM moves that out of the loop."""
        return lanes.nan_where(builder.fcmp_unordered("uno", a, a), lanes.pick(a, comparison, b, a, b))

    def fused(product: ir.Value, addend: ir.Value, negated: bool = False) -> ir.Value:
        """addend ± product. A product that was read from memory has no factors to fuse."""
        a, b = product.operands if product.opname == "fmul" else (product, lanes.constant(1))
        return lanes.multiply_add(builder.fneg(a) if negated else a, b, addend)

    def from_library(name: str, *args: ir.Value) -> ir.Value:
        return call(builder, name, lanes.type, args)

    series = Series(lanes)
    return {
        "add": lanes.add,
        "subtract": lanes.subtract,
        "multiply": lanes.multiply,
        "add_fusing_left": fused,
        "add_fusing_right": lambda a, b: fused(b, a),
        "subtract_fusing_left": lambda a, b: fused(a, builder.fneg(b)),
        "subtract_fusing_right": lambda a, b: fused(b, a, negated=True),
        "divide": builder.fdiv,
        "negative": builder.fneg,
        "abs": partial(lanes.intrinsic, "fabs"),
        "sqrt": partial(lanes.intrinsic, "sqrt"),
        "maximum": partial(extreme, ">"),
        "minimum": partial(extreme, "<"),
        "at_least": lambda a, limit: extreme(">", limit, a),
        "at_most": lambda a, limit: extreme("<", limit, a),
        "log_of_magnitude": partial(series.log, signed=False),
        "log_of_normal": partial(series.log, normal=True),
        "expm1_of_capped": partial(series.expm1, overflows=False),
        "less": partial(builder.fcmp_ordered, "<"),
        "less_equal": partial(builder.fcmp_ordered, "<="),
        "equal": partial(builder.fcmp_ordered, "=="),
        "not_equal": partial(builder.fcmp_unordered, "!="),
        "logical_and": builder.and_,
        "logical_or": builder.or_,
        "logical_not": builder.not_,
        "where": builder.select,
        "mod": builder.frem,
        "coarse": lambda x: x,
        "repeat": lambda x: x,
        "narrow": lambda x: lanes.widen(lanes.narrow(x, dtype), dtype),
        **{
            op: getattr(series, op) if lanes.count > 1 else partial(from_library, name)
            for op, name in TRANSCENDENTAL.items()
        },
    }

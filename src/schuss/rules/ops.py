"""The functions that a rule may call, beside Python's operators and `abs`. All of them pass NaN on."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Literal

from schuss.rules.shapes import ONE, SCALAR, WIDE, merged, normal
from schuss.rules.values import Operand, Value, apply, lift, select

__all__ = [
    "EPSILON",
    "LARGEST",
    "SMALLEST",
    "along",
    "clip",
    "coarse",
    "eigenbasis",
    "eigh",
    "exp",
    "expm1",
    "eye",
    "gram",
    "lerp",
    "log",
    "log1p",
    "maximum",
    "mean",
    "minimum",
    "norm",
    "qr",
    "shape",
    "sign",
    "sorting",
    "sqrt",
    "sum",
    "total",
    "where",
]

type Axes = int | Sequence[int] | Literal["model"] | None

MODEL_SUMS: ContextVar[list[Value]] = ContextVar("model sums")
"""The sums over the model that the rule being traced has taken so far."""

EPSILON = Value("epsilon")
"""The distance from 1 to the next number of the precision in use."""

LARGEST = Value("largest")
"""The largest finite number of the precision in use."""

SMALLEST = Value("smallest")
"""The smallest positive normal number of the precision in use."""


def sqrt(x: Operand) -> Value:
    """The square root."""
    return apply("sqrt", x)


def exp(x: Operand) -> Value:
    """e to the power x."""
    return apply("exp", x)


def expm1(x: Operand) -> Value:
    """exp(x) − 1, accurate for small x."""
    return apply("expm1", x)


def log(x: Operand) -> Value:
    """The natural logarithm."""
    return apply("log", x)


def log1p(x: Operand) -> Value:
    """log(1 + x), accurate for small x."""
    return apply("log1p", x)


def maximum(a: Operand, b: Operand) -> Value:
    """The larger of a and b."""
    return apply("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    """The smaller of a and b."""
    return apply("minimum", a, b)


def clip(x: Operand, low: Operand, high: Operand) -> Value:
    """x, kept between low and high."""
    return minimum(maximum(x, low), high)


def where(condition: Value | bool, yes: Operand, no: Operand) -> Value:
    """`yes` where the condition holds, else `no`.

    If the condition follows from the step count and the settings alone, the other side's products are skipped.
    """
    return select(condition, yes, no)


def sign(x: Operand) -> Value:
    """−1, 0 or 1."""
    x = lift(x)
    return where(x > 0, 1.0, where(x < 0, -1.0, x))


def lerp(start: Operand, end: Operand, share: Operand) -> Value:
    """The point that lies `share` of the way from start to end."""
    return (1 - lift(share)) * start + lift(share) * end


def coarse(x: Value) -> Value:
    """x, with leave to go on in bfloat16 where that is faster, until the result meets the weights again."""
    return apply("coarse", x)


def sum(x: Operand, axis: Axes = None) -> Value:
    """The sum over a tensor, over some of its axes, or with `axis="model"` over all tensors that have a gradient.

    A summed axis stays, with length 1, so the result combines with x.
    """
    x = lift(x)
    if axis == "model":
        taken = MODEL_SUMS.get()
        taken.append(Value("model_sum", (sum(x),), SCALAR, len(taken) + 1))
        return taken[-1]
    places = _places(x, axis)
    kept = normal(ONE if at in places else name for at, name in enumerate(x.shape))
    return x if kept == x.shape else Value("sum", (x,), kept)


def mean(x: Operand, axis: Axes = None) -> Value:
    """The mean, over what `sum` adds."""
    x = lift(x)
    if axis == "model":
        return sum(x, axis) / sum(_length(x.shape), axis)
    return sum(x, axis) / _length([x.shape[at] for at in _places(x, axis)])


def total(x: Operand) -> Value:
    """The sum of a tensor's entries."""
    return sum(x)


def norm(x: Value, axis: Axes = None) -> Value:
    """The root of the sum of squares."""
    return sqrt(sum(x * x, axis))


def shape(x: Value) -> tuple[Value, ...]:
    """The lengths of a tensor's axes, as numbers to compute with."""
    return tuple(_length([axis]) for axis in x.shape)


def eye(axis: str) -> Value:
    """The identity matrix whose side is an axis, such as `w.shape[0]`."""
    row, column = _positions(axis)
    return lift(row == column)


def gram(x: Value, axis: int) -> Value:
    """The products of all pairs of slices along an axis. For a matrix, that is x @ x.T for 0 and x.T @ x for 1."""
    (at,) = _places(x, axis)
    if at and at == len(x.shape) - 1:
        columns = x.reshape((merged(x.shape[:at]), x.shape[at]))
        return columns.T @ columns
    rows = _unfolded(x, at)
    return rows @ rows.T


def along(x: Value, axis: int, matrix: Value) -> Value:
    """Contract an axis of x with a matrix's first. For a matrix x, that is matrix.T @ x for 0 and x @ matrix for 1."""
    (at,) = _places(x, axis)
    before, new, after = x.shape[:at], matrix.shape[-1], x.shape[at + 1 :]
    if before and not after:
        product = x.reshape((merged(before), x.shape[at])) @ matrix
    else:
        product = (matrix.T @ _unfolded(x, at)).reshape((merged((new, *after)), merged(before))).T
    return product.reshape((*before, new, *after))


def qr(matrix: Value) -> Value:
    """The factor Q of a square or tall matrix: its columns made orthonormal, from the left."""
    if len(matrix.shape) != 2 or matrix.shape == WIDE or matrix.shape[0] == ONE:
        raise TypeError(f"ops.qr needs a matrix with at least as many rows as columns, not {matrix.shape}")
    tamed, scale = _tamed(matrix)
    return Value("qr", (tamed,), matrix.shape) + 0 * scale


def eigh(matrix: Value) -> tuple[Value, Value]:
    """A symmetric matrix's eigenvalues as a row, largest first, and its eigenvectors as columns."""
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise TypeError(f"ops.eigh needs a symmetric matrix, such as g @ g.T, not {matrix.shape}")
    negative, scale = _tamed(-matrix)  # libraries put the smallest first
    vectors = Value("eigh", (negative,), matrix.shape)
    return sum(vectors * (negative @ vectors), 0) * -scale, vectors + 0 * scale


def eigenbasis(matrix: Value) -> Value:
    """The eigenvectors of a Gram matrix, with signs and a basis of its null space that do not depend on rounding."""
    tamed, scale = _tamed(matrix)
    values, vectors = eigh(tamed)
    row, column = _positions(matrix.shape[0])
    cauchy = 1 / (row - column + 0.5)  # almost orthogonal, and in no special position to any gradient
    return qr(where(values > 16 * EPSILON * norm(values), vectors, cauchy)) + 0 * scale


def sorting(row: Value) -> Value:
    """The permutation matrix P for which `row @ P` descends. Equal entries keep their order."""
    if len(row.shape) != 2 or row.shape[0] != ONE:
        raise TypeError(f"ops.sorting needs a row, such as ops.sum(matrix, axis=0), not {row.shape}")
    i, j = _positions(row.shape[1])
    rank = sum((row > row.T) | ((row == row.T) & (j < i)), 1)
    return (rank == j) + 0 * row.T


def _places(x: Value, axis: Axes) -> list[int]:
    rank = len(x.shape)
    chosen = range(rank) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    if not all(isinstance(at, int) and -rank <= at < rank for at in chosen):
        raise TypeError(f"a value with {rank} axes has no axis {axis!r}; `len(w.shape)` tells matrices from vectors")
    return sorted({at % rank for at in chosen})  # type: ignore[operator,misc]


def _length(axes: Sequence[str]) -> Value:
    return lift(1.0) if merged(axes) == ONE else Value("length", label=merged(axes))


def _positions(axis: str) -> tuple[Value, Value]:
    """The row and the column of each entry of a square matrix."""
    return Value("index", shape=normal((axis, ONE))), Value("index", shape=normal((ONE, axis)))


def _unfolded(x: Value, at: int) -> Value:
    """A matrix with one row for each slice along an axis."""
    turned = x.reshape((merged(x.shape[:at]), merged(x.shape[at:]))).T
    return turned.reshape((x.shape[at], merged((*x.shape[at + 1 :], *x.shape[:at]))))


def _tamed(matrix: Value) -> tuple[Value, Value]:
    """A matrix of ordinary size that no decomposition fails on, and its scale, which is NaN if it was not finite."""
    size = mean(abs(matrix))
    scale = maximum(size, SMALLEST) + 0 * size
    return where(scale == scale, matrix / scale, 0.0), scale

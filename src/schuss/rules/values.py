"""The symbols that a rule computes with.

A rule never sees numbers. It is called once on `Value`s, which record each operation, and the record is then
turned into machine code or replayed on tensors.
"""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Real
from typing import NoReturn

from schuss.rules.shapes import SCALAR, Shape, broadcast, factors, normal

SYMMETRIC = "<symmetric>"
"""The label of a product that is its own transpose, so that half of it need not be computed."""

COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})
CONDITIONS = COMPARISONS | {"logical_and", "logical_or", "logical_not"}


class Value:
    """A scalar, or an array such as the weights."""

    __slots__ = ("args", "label", "op", "shape")
    __array_ufunc__ = None  # makes NumPy's scalars defer to the reflected operators

    def __init__(self, op: str, args: tuple[Value, ...] = (), shape: Shape = SCALAR, label: str | float = "") -> None:
        self.op, self.args, self.shape, self.label = op, args, shape, label

    def __add__(self, other: Operand) -> Value:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply("multiply", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Operand) -> Value:
        other = lift(other)
        if broadcast((self.shape, other.shape)) != other.shape:  # one division for many weights
            return self * (1 / other)
        return apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return apply("divide", other, self)

    def __pow__(self, exponent: Operand) -> Value:
        if isinstance(exponent, Real) and exponent in range(1, 17):  # exact, and right for negative bases
            return self if exponent == 1 else self ** (exponent - 1) * self
        return apply("power", self, exponent)

    def __rpow__(self, base: Operand) -> Value:
        return apply("power", base, self)

    def __neg__(self) -> Value:
        return apply("negative", self)

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __lt__(self, other: Operand) -> Value:
        return apply("less", self, other)

    def __le__(self, other: Operand) -> Value:
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Value:
        return apply("less", other, self)

    def __ge__(self, other: Operand) -> Value:
        return apply("less_equal", other, self)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return apply("equal", self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return apply("not_equal", self, other)

    def __and__(self, other: Value) -> Value:
        return _logic("logical_and", self, other)

    def __or__(self, other: Value) -> Value:
        return _logic("logical_or", self, other)

    def __invert__(self) -> Value:
        return _logic("logical_not", self)

    def __matmul__(self, other: Value) -> Value:
        if len(self.shape) != 2 or len(other.shape) != 2:
            raise TypeError("`@` needs two matrices; ask `len(w.shape)` whether the weights are one")
        if self.shape[1] != other.shape[0]:
            raise TypeError(f"cannot multiply a {self.shape} matrix by a {other.shape} matrix")
        mirrored = any(a.op == "transpose" and a.args[0] is b for a, b in ((self, other), (other, self)))
        symmetric = mirrored or (self is other and self.label == SYMMETRIC)
        if not (shape := normal((self.shape[0], other.shape[1]))):
            return Value("sum", (self * other.T,))
        return Value("matmul", (lift(self), lift(other)), shape, SYMMETRIC if symmetric else "")

    @property
    def T(self) -> Value:
        if len(self.shape) != 2:
            raise TypeError("`.T` needs a matrix; ask `len(w.shape)` whether the weights are one")
        if len(factors(self.shape[:1])) * len(factors(self.shape[1:])) == 0:  # a row or a column stays as it lies
            return self.reshape(self.shape[::-1])
        return self.args[0] if self.op == "transpose" else Value("transpose", (lift(self),), self.shape[::-1])

    def reshape(self, shape: Iterable[str | int]) -> Value:
        """The same numbers in the same order, for instance with further axes of length 1."""
        shape, source = normal(shape), lift(self)
        if factors(shape) != factors(self.shape):
            raise TypeError(f"cannot reshape {self.shape} to {shape}")
        source = source.args[0] if source.op == "reshape" else source
        return source if shape == source.shape else Value("reshape", (source,), shape)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a rule cannot branch on a number (`if`, `and`, `min`, `max`); "
            "use ops.where, `&`, ops.minimum or ops.maximum"
        )

    def __float__(self) -> NoReturn:
        raise TypeError("a rule's numbers are symbols; use the functions of schuss.ops, not math or NumPy")


type Operand = Value | float


def lift(operand: Operand) -> Value:
    """Return the operand as a numeric `Value`. As in Python, a condition counts as 1 or 0."""
    if isinstance(operand, Value):
        return select(operand, 1.0, 0.0) if operand.op in CONDITIONS else operand
    if isinstance(operand, Real):
        return Value("constant", label=float(operand))
    raise TypeError(f"a rule computes with numbers, not with {operand!r}")


def apply(op: str, *operands: Operand) -> Value:
    """Record an elementwise operation on numbers."""
    return _elementwise(op, *map(lift, operands))


def select(condition: Value | bool, yes: Operand, no: Operand) -> Value:
    """Record a choice between two numbers."""
    if not isinstance(condition, Value):
        return lift(yes if condition else no)
    return _elementwise("where", _condition(condition), lift(yes), lift(no))


def _logic(op: str, *conditions: Value) -> Value:
    return _elementwise(op, *map(_condition, conditions))


def _condition(value: Value) -> Value:
    if not isinstance(value, Value) or value.op not in CONDITIONS:
        raise TypeError("expected a comparison, such as `g > 0`")
    return value


def _elementwise(op: str, *args: Value) -> Value:
    return Value(op, args, broadcast(arg.shape for arg in args))

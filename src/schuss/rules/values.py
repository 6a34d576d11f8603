"""The symbols that a rule computes with.

A rule never sees numbers. It is called once on `Value`s, which record each operation, and the record is then
turned into machine code or replayed on tensors.
"""

from __future__ import annotations

from numbers import Real
from typing import NoReturn, TypeAlias

Shape: TypeAlias = tuple[str, ...]

SCALAR: Shape = ()
FLAT: Shape = ("elements",)
TALL: Shape = ("long", "short")  # square matrices count as tall
WIDE: Shape = ("short", "long")

SYMMETRIC = "<symmetric>"
"""The label of a product that is its own transpose, so that half of it need not be computed."""

COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})
CONDITIONS = COMPARISONS | {"logical_and", "logical_or", "logical_not"}


class Value:
    """One number for the whole step (a scalar), or one number for each weight."""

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
        if self.shape and not other.shape:  # one division a step, not one a weight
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
            raise TypeError("`@` needs two matrices; a rule receives them when it sets `matrices=True`")
        if self.shape[1] != other.shape[0]:
            raise TypeError(f"cannot multiply a {self.shape} matrix by a {other.shape} matrix")
        mirrored = any(a.op == "transpose" and a.args[0] is b for a, b in ((self, other), (other, self)))
        symmetric = mirrored or (self is other and self.label == SYMMETRIC)
        return Value("matmul", (self, other), (self.shape[0], other.shape[1]), SYMMETRIC if symmetric else "")

    @property
    def T(self) -> Value:
        if len(self.shape) != 2:
            raise TypeError("`.T` needs a matrix; a rule receives them when it sets `matrices=True`")
        return Value("transpose", (self,), self.shape[::-1])

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a rule cannot branch on a number (`if`, `and`, `min`, `max`); "
            "use ops.where, `&`, ops.minimum or ops.maximum"
        )

    def __float__(self) -> NoReturn:
        raise TypeError("a rule's numbers are symbols; use the functions of schuss.ops, not math or NumPy")


Operand: TypeAlias = Value | float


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
    shapes = {arg.shape for arg in args} - {SCALAR}
    if len(shapes) > 1:
        raise TypeError(f"cannot combine the shapes {' and '.join(map(str, sorted(shapes)))}")
    return Value(op, args, shapes.pop() if shapes else SCALAR)


def matrix_shape(rows: int, columns: int) -> Shape:
    """How a rule sees a matrix of that size."""
    return WIDE if rows < columns else TALL

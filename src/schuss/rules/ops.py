"""The functions that a rule may call, beside Python's operators and `abs`. All of them pass NaN on."""

from schuss.rules.values import SCALAR, Operand, Value, apply, lift, select

__all__ = [
    "LARGEST",
    "SMALLEST",
    "clip",
    "coarse",
    "exp",
    "expm1",
    "lerp",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "norm",
    "shape",
    "sign",
    "sqrt",
    "total",
    "where",
]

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
    """`yes` where the condition holds, else `no`. Both are computed."""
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


def total(matrix: Value) -> Value:
    """The sum of a matrix's entries."""
    return Value("sum", (lift(_matrix(matrix)),), SCALAR)


def norm(matrix: Value) -> Value:
    """A matrix's Frobenius norm."""
    return sqrt(total(matrix * matrix))


def shape(matrix: Value) -> tuple[Value, Value]:
    """A matrix's numbers of rows and columns."""
    rows, columns = _matrix(matrix).shape
    return Value("length", label=rows), Value("length", label=columns)


def _matrix(value: Value) -> Value:
    if len(value.shape) != 2:
        raise TypeError("this needs a matrix; a rule receives them when it sets `matrices=True`")
    return value

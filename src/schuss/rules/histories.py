"""The ways to collect gradient history (Elderman 2019, section 3.2).

An adaptive rule keeps a sum or an average v of what `collect` makes of each gradient, and divides its step by
`root(v)`. A history is built anew for each step, so its constructor may read the gradient and keep state.
"""

import math
from typing import Annotated

from schuss.rules import ops
from schuss.rules.settings import Decay, Limit, Positive
from schuss.rules.state import State
from schuss.rules.values import Operand, Value


class History:
    """The base of all histories. A new one defines `collect` and `root`."""

    def __init__(self, g: Value, state: State) -> None:
        pass

    def collect(self, x: Value) -> Value:
        """What one gradient adds to v."""
        raise NotImplementedError

    def root(self, v: Value) -> Value:
        """The size of gradient that v stands for."""
        raise NotImplementedError

    def ceiling(self) -> Value:
        """The largest gradient that can be collected without overflow."""
        return self.root(ops.LARGEST / 4)

    def bound(self, g: Value) -> Value:
        """Clip a gradient that would make v infinite and so freeze its weight. An infinite one gives NaN."""
        return ops.clip(g, -self.ceiling(), self.ceiling()) + 0 * g

    def start(self, collected: Operand) -> Operand:
        """The stored form of a history that already holds `collected`."""
        return collected

    def add(self, v: Value, x: Value, keep: Operand, share: Operand) -> Value:
        """keep·v + share·collect(x)."""
        return ops.minimum(keep * v + share * self.collect(x), ops.LARGEST)

    def size(self, v: Value, eps: Operand, divisor: Operand = 1.0, whole: bool = False) -> Value:
        """root(v / divisor) + eps. `whole` matters only where v does not start at 0: see `Exp`."""
        return self.root(ops.minimum(v / divisor, ops.LARGEST)) + eps

    def padded_size(self, v: Value, eps: Operand) -> Value:
        """root(v + eps), as Adadelta has it."""
        return self.root(v + self.start(eps))


class Square(History):
    """The classic history: v collects g², and the step is divided by √v."""

    def collect(self, x: Value) -> Value:
        return x * x

    def root(self, v: Value) -> Value:
        return ops.sqrt(v)

    def size(self, v: Value, eps: Operand, divisor: Operand = 1.0, whole: bool = False) -> Value:
        return self.root(v) / ops.sqrt(divisor) + eps  # PyTorch's order, which cannot overflow


class Abs(Square):
    """v collects |g|, and the square root stays (eq. 3.6 and 3.7)."""

    def collect(self, x: Value) -> Value:
        return abs(x)

    def ceiling(self) -> Value:
        return ops.LARGEST / 4


class _Norm(History):
    """v collects |g|^Λ, and the step is divided by its Λ-th root."""

    # v is stored times 2^-14. That centres float32's range on gradients from 1e-7 to 1e9 at Λ = 4,
    # with room for Adagrad's sum to grow.
    LOG_SCALE = -14 * math.log(2)

    exponent: Operand
    highest_exponent: Operand

    def collect(self, x: Value) -> Value:
        return ops.exp(self.exponent * ops.log(abs(x)) + self.LOG_SCALE)

    def root(self, v: Value) -> Value:
        return self.size(v, 0.0)

    def ceiling(self) -> Value:
        return ops.exp((ops.log(ops.LARGEST / 4) - self.LOG_SCALE) / self.highest_exponent)

    def start(self, collected: Operand) -> Operand:
        return collected * math.exp(self.LOG_SCALE)

    def size(self, v: Value, eps: Operand, divisor: Operand = 1.0, whole: bool = False) -> Value:
        # The floor shortens the steps of gradients whose power underflows. Without it they would explode.
        log_v = ops.log(ops.maximum(v, ops.SMALLEST)) - (self.LOG_SCALE + ops.log(divisor))
        return ops.exp(log_v / self.exponent) + eps


class Lp(_Norm):
    """Λ = p + p_rate·t, until it reaches p_limit (eq. 3.8 to 3.10). Without a limit it stops at 1 or 4."""

    def __init__(
        self,
        g: Value,
        state: State,
        *,
        p: Positive = 3.0,
        p_rate: float = 0.0,
        p_limit: Positive | None = None,
    ) -> None:
        highest = ops.maximum(p, 4.0) if p_limit is None else p_limit
        lowest = ops.minimum(p, 1.0) if p_limit is None else p_limit
        free = p + p_rate * state.step
        self.exponent = ops.where(p_rate >= 0, ops.minimum(free, highest), ops.maximum(free, lowest))
        self.highest_exponent = self.exponent


class Lada(_Norm):
    """Each weight has its own Λ: p less its average |g| over its largest |g| (eq. 3.11 to 3.15)."""

    def __init__(
        self,
        g: Value,
        state: State,
        *,
        p: Annotated[float, Limit("above 1, or the exponent can reach 0", lambda p: p > 1)] = 3.0,
        p_decay: Decay = 0.9,
    ) -> None:
        state["abs_avg"] = ops.lerp(abs(g), state["abs_avg"], p_decay)
        state["abs_max"] = ops.maximum(state.declare("abs_max", 1e-8), abs(g))
        self.exponent = p - state["abs_avg"] / state["abs_max"]
        self.highest_exponent = p


class Exp(History):
    """v starts at 1 and collects e^|g|, and the step is divided by ln(v + eps) (eq. 3.16 and 3.17).

    v itself overflows float32 at |g| = 89 and cannot tell 1e-8 from 0, so ln v is stored.
    """

    # Beside e^40 every other term is lost to rounding, so what lies above 40 is added outside the logarithm.
    CAP = 40.0

    def ceiling(self) -> Value:
        return ops.LARGEST / 4

    def start(self, collected: Operand) -> Operand:
        return ops.log1p(collected)

    def add(self, v: Value, x: Value, keep: Operand, share: Operand) -> Value:
        lead = abs(x) - v
        growth = ops.log1p(share * ops.expm1(ops.minimum(lead, self.CAP)) + (keep + share - 1))
        new = ops.where(lead > self.CAP, abs(x) - self.CAP, v) + growth
        # The floor is exact when keep is 0, where the logarithm's argument can round to 0.
        return ops.maximum(new, ops.minimum(abs(x), v))

    def size(self, v: Value, eps: Operand, divisor: Operand = 1.0, whole: bool = False) -> Value:
        """ln(1 + (v − 1) / divisor + eps), which corrects only what was collected, or ln(v / divisor + eps)."""
        capped = ops.minimum(v, self.CAP)
        offset = eps + (1 / divisor - 1) if whole else eps
        return ops.log1p(ops.expm1(capped) / divisor + offset) + (v - capped)

    def padded_size(self, v: Value, eps: Operand) -> Value:
        return self.size(v, eps)

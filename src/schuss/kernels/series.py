"""exp and log as short series, which run on whole vectors. The C library's take one number at a time."""

import math
from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from schuss.kernels.lanes import Lanes

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058e-4


class Series:
    """Accurate to a few units in the last place. Subnormal numbers count as 0."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self.builder = lanes, lanes.builder
        self.limits = np.finfo(lanes.precision)
        self.word = ir.IntType(self.limits.bits)
        self.exp_terms, self.log_terms = (6, 4) if lanes.precision == "float32" else (12, 10)

    def exp(self, x: ir.Value) -> ir.Value:
        fraction, scale = self._exp_parts(x, self.exp_terms)
        return self.lanes.multiply(self.lanes.add(fraction, self.lanes.constant(1)), scale)

    def expm1(self, x: ir.Value) -> ir.Value:
        lanes, one = self.lanes, self.lanes.constant(1)
        fraction, scale = self._exp_parts(x, self.exp_terms + 1)  # its result can be small beside the error of e^x
        general = lanes.multiply_add(lanes.add(fraction, one), scale, lanes.constant(-1))
        return lanes.pick(scale, "==", one, fraction, general)

    def log(self, x: ir.Value) -> ir.Value:
        return self._log(x, None)

    def log1p(self, x: ir.Value) -> ir.Value:
        return self._log(self.lanes.add(x, self.lanes.constant(1)), x)

    def power(self, base: ir.Value, exponent: ir.Value) -> ir.Value:
        lanes = self.lanes
        general = self.exp(lanes.multiply(exponent, self.log(base)))
        return lanes.pick(exponent, "==", lanes.constant(0), lanes.constant(1), general)

    def _exp_parts(self, x: ir.Value, terms: int) -> tuple[ir.Value, ir.Value]:
        """Return q and 2^n such that e^x = (1 + q)·2^n."""
        lanes, constant, bias = self.lanes, self.lanes.constant, self.limits.maxexp - 1
        # At these bounds, n is the exponent field of 0 and of infinity.
        low, high = constant(-bias * math.log(2)), constant((bias + 1) * math.log(2))
        x = lanes.pick(low, ">", x, low, x)
        x = lanes.pick(high, "<", x, high, x)
        # Adding this rounds to a whole number, and leaves n + bias in the lowest bits.
        rounder = constant(1.5 * 2**self.limits.nmant + bias)
        shifted = lanes.multiply_add(x, constant(1 / math.log(2)), rounder)
        n = lanes.subtract(shifted, rounder)
        for part in (_LN2_HIGH, _LN2_LOW):
            x = lanes.multiply_add(n, constant(-part), x)
        taylor = self._polynomial(x, [1 / math.factorial(k + 1) for k in range(terms)])
        scale = self.builder.shl(self._bits(shifted), constant(self.limits.nmant, self.word))
        return lanes.multiply(x, taylor), self.builder.bitcast(scale, lanes.type)

    def _log(self, x: ir.Value, exact_excess: ir.Value | None) -> ir.Value:
        """With x = (1 + f)·2^n and 1 + f within √2 of 1, ln x = n·ln 2 + 2·atanh(f / (2 + f))."""
        lanes, builder, constant = self.lanes, self.builder, self.lanes.constant
        shift = constant(self.limits.nmant, self.word)
        n = builder.ashr(builder.sub(self._bits(x), self._bits(constant(math.sqrt(0.5)))), shift)
        mantissa = builder.bitcast(builder.sub(self._bits(x), builder.shl(n, shift)), lanes.type)
        n, f = builder.sitofp(n, lanes.type), lanes.subtract(mantissa, constant(1))
        if exact_excess is not None:
            f = lanes.pick(n, "==", constant(0), exact_excess, f)
        s = builder.fdiv(f, lanes.add(f, constant(2)))
        atanh = self._polynomial(lanes.multiply(s, s), [2 / (2 * k + 1) for k in range(self.log_terms)])
        result = lanes.multiply_add(s, atanh, lanes.multiply(n, constant(math.log(2))))
        result = lanes.pick(x, "<", constant(math.inf), result, x)
        result = lanes.pick(x, "<", constant(float(self.limits.tiny)), constant(-math.inf), result)
        return lanes.pick(x, "<", constant(0), constant(math.nan), result)

    def _polynomial(self, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
        result = self.lanes.constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = self.lanes.multiply_add(result, x, self.lanes.constant(coefficient))
        return result

    def _bits(self, x: ir.Value) -> ir.Value:
        return self.builder.bitcast(x, self.lanes.of(self.word))

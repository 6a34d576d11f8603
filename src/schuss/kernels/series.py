"""exp and log as short series, which run on whole vectors. The C library's take one number at a time."""

import math
from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from schuss.kernels.lanes import I32, Lanes, has_multiply_add

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058e-4

# Polynomials, from the constant term up. float64 takes Taylor's. For float32, the terms after the 1 minimise the
# largest relative error at 4,000 even points of the range, which is a linear program (scipy.optimize.linprog).
_EXP = {  # e^r for |r| ≤ ln √2, to 1e-7
    "float32": [1, 0.9999997, 0.4999915, 0.16667636, 0.04189793, 0.008290315],
    "float64": [1 / math.factorial(k) for k in range(13)],
}
_EXPM1 = {  # (e^r − 1) / r on that range, to 2e-8
    "float32": [1, 0.49999997, 0.16666543, 0.0416672, 0.008366514, 0.0013882524],
    "float64": [1 / math.factorial(k + 1) for k in range(13)],
}
# ln(1 + f) / f for 1 + f within √2 of 1, to 2e-7
_LOG1P = [1, -0.5000032, 0.33334714, -0.24971229, 0.19906883, -0.17243224, 0.161805, -0.10082379]
_TWICE_ATANH = [2 / (2 * k + 1) for k in range(10)]  # 2·atanh(s) / s, in powers of s²


class Series:
    """Accurate to a few units in the last place. Subnormal numbers count as 0."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self.builder = lanes, lanes.builder
        self.limits = np.finfo(lanes.precision)
        self.word, self.bias = ir.IntType(self.limits.bits), self.limits.maxexp - 1

    def exp(self, x: ir.Value) -> ir.Value:
        lanes, high = self.lanes, self.lanes.constant((self.bias + 1) * math.log(2))  # there 2^n is infinite
        _, rest, scale = self._exp_parts(lanes.pick(high, "<", x, high, x))
        return lanes.multiply(self._polynomial(rest, _EXP[lanes.precision]), scale)

    def expm1(self, x: ir.Value, overflows: bool = True) -> ir.Value:
        lanes, constant = self.lanes, self.lanes.constant
        n, rest, scale = self._exp_parts(x)
        fraction = lanes.multiply(rest, self._polynomial(rest, _EXPM1[lanes.precision]))
        result = lanes.multiply_add(fraction, scale, lanes.subtract(scale, constant(1)))
        return lanes.pick(n, ">", constant(self.bias), constant(math.inf), result) if overflows else result

    def log(self, x: ir.Value, signed: bool = True, normal: bool = False) -> ir.Value:
        """`normal` promises that x is NaN or a normal positive number, and `signed=False` that it is not below 0."""
        _, excess, offset = self._log_parts(x, signed, normal)
        return self._log1p_near_0(excess, offset)

    def log1p(self, x: ir.Value) -> ir.Value:
        lanes = self.lanes
        n, excess, offset = self._log_parts(lanes.add(x, lanes.constant(1)), signed=True, normal=False)
        return self._log1p_near_0(lanes.pick(n, "==", lanes.constant(0), x, excess), offset)

    def power(self, base: ir.Value, exponent: ir.Value) -> ir.Value:
        lanes = self.lanes
        general = self.exp(lanes.multiply(exponent, self.log(base)))
        return lanes.pick(exponent, "==", lanes.constant(0), lanes.constant(1), general)

    def _exp_parts(self, x: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
        """Return n, r and 2^n such that x = n·ln 2 + r."""
        lanes, constant = self.lanes, self.lanes.constant
        low = constant(-self.bias * math.log(2))  # there 2^n is 0
        x = lanes.abreast(lanes.pick(low, ">", x, low, x))
        # Adding this rounds to a whole number, and leaves n + bias in the lowest bits.
        rounder = constant(1.5 * 2**self.limits.nmant + self.bias)
        shifted = lanes.multiply_add(x, constant(1 / math.log(2)), rounder)
        n = lanes.subtract(shifted, rounder)
        # float32's ln 2 happens to be off by only 2e-9, so one part serves where the product is not rounded.
        for part in [math.log(2)] if lanes.precision == "float32" and has_multiply_add() else [_LN2_HIGH, _LN2_LOW]:
            x = lanes.multiply_add(n, constant(-part), x)
        scale = self.builder.shl(self._bits(shifted), constant(self.limits.nmant, self.word))
        return n, x, self.builder.bitcast(scale, lanes.type)

    def _log_parts(self, x: ir.Value, signed: bool, normal: bool) -> tuple[ir.Value, ir.Value, ir.Value]:
        """With x = (1 + f)·2^n and 1 + f within √2 of 1, return a multiple of n, f, and n·ln 2.

        Where ln x is not finite, it takes the place of n·ln 2.
        """
        lanes, builder, constant, limits = self.lanes, self.builder, self.lanes.constant, self.limits
        x = lanes.abreast(x)
        field = builder.sub(self._bits(x), self._bits(constant(math.sqrt(0.5))))
        field = builder.and_(field, constant(-(2**limits.nmant), self.word))
        excess = lanes.subtract(builder.bitcast(builder.sub(self._bits(x), field), lanes.type), constant(1))
        low_bits = limits.bits - 32  # only AVX-512 converts wider integers
        n = builder.sitofp(builder.trunc(builder.ashr(field, constant(low_bits, self.word)), lanes.of(I32)), lanes.type)
        offset = lanes.multiply(n, constant(math.log(2) / 2 ** (limits.nmant - low_bits)))
        if normal:
            return n, excess, lanes.multiply_add(x, constant(0), offset)  # NaN stays NaN
        floor = lanes.multiply_add(x, constant(0.5), constant(-float(limits.max)))  # far below, unless x is NaN or ∞
        offset = lanes.pick(offset, ">", floor, offset, floor)
        offset = lanes.pick(x, "<", constant(float(limits.tiny)), constant(-math.inf), offset)
        return n, excess, lanes.nan_where(builder.fcmp_ordered("<", x, constant(0)), offset) if signed else offset

    def _log1p_near_0(self, f: ir.Value, offset: ir.Value) -> ir.Value:
        """offset + ln(1 + f). A division is slow on older processors, but in float64 it saves ten terms."""
        lanes = self.lanes
        if lanes.precision == "float32":
            return lanes.multiply_add(f, self._polynomial(f, _LOG1P), offset)
        s = self.builder.fdiv(f, lanes.add(f, lanes.constant(2)))
        return lanes.multiply_add(s, self._polynomial(lanes.multiply(s, s), _TWICE_ATANH), offset)

    def _polynomial(self, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
        lanes, result = self.lanes, self.lanes.constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = lanes.multiply_add(result, x, lanes.constant(coefficient))
        return lanes.abreast(result)

    def _bits(self, x: ir.Value) -> ir.Value:
        return self.builder.bitcast(x, self.lanes.of(self.word))

"""The sums of a convolution on images laid out as [channels, height, width, batch], in LLVM.

PyTorch's convolutions put channels in a vector's lanes, so with 3 or 6 channels most lanes idle. In this layout
an output row is one long stretch of memory, and each tap of the kernel is the same stretch at an offset.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from schuss.kernels.compiling import machine_function, once
from schuss.kernels.lanes import I64, Lanes, counting, least, pointer, registers

CHANNELS = 6
"""Output channels in a tile of sums, which stays in registers."""

TAPS = registers().number // 8
"""The tile's other side: vectors along a row, or taps for the weights' gradient."""

LANES = registers().width // 4
_STRETCH = 512  # floats of a row at a time, so that the output's gradient stays in the first-level cache


class _Writer:
    """All routines take: y, x, the weights or their sums, each tap's offset in x, and five lengths."""

    def __init__(self, builder: ir.IRBuilder, args: Sequence[ir.Value]) -> None:
        self.builder = builder
        self.y, self.x, self.weights, self.offsets, self.channels, self.taps, self.rows, self.length, self.pitch = args

    def index(self, major: ir.Value, stride: ir.Value, minor: ir.Value) -> ir.Value:
        return self.builder.add(self.builder.mul(major, stride), minor)

    def tile(self, first: ir.Value, size: int, count: ir.Value) -> list[ir.Value]:
        """Places beyond the end repeat the last one, which then gets the same result twice."""
        builder = self.builder
        return [least(builder, builder.add(first, I64(i)), builder.sub(count, I64(1))) for i in range(size)]

    def number(self, lanes: Lanes, address: ir.Value, index: ir.Value) -> ir.Value:
        return lanes.splat(self.builder.load(pointer(self.builder, address, lanes.element, index)))

    def in_x(self, tap: ir.Value, row: ir.Value) -> ir.Value:
        return self.index(row, self.pitch, self.builder.load(pointer(self.builder, self.offsets, I64, tap)))

    def in_y(self, channel: ir.Value, row: ir.Value) -> ir.Value:
        return self.builder.mul(self.index(channel, self.rows, row), self.length)


def _write_outputs(builder: ir.IRBuilder, args: Sequence[ir.Value]) -> None:
    """y[channel, row, i] = bias[channel] + Σ weights[channel, tap] · x[offsets[tap] + row · pitch + i]."""
    w, bias, lanes = _Writer(builder, args[:-1]), args[-1], Lanes.filling(builder, "float32", TAPS)

    def stretch(i: ir.Value, mask: Any) -> None:
        with counting(builder, 0, w.channels, CHANNELS) as first:
            channels = w.tile(first, CHANNELS, w.channels)
            sums = [cgutils.alloca_once_value(builder, w.number(lanes, bias, channel)) for channel in channels]
            with counting(builder, 0, w.taps, 1) as tap:
                x = lanes.load(w.x, builder.add(w.in_x(tap, row), i), mask)
                for channel, total in zip(channels, sums, strict=True):
                    weight = w.number(lanes, w.weights, w.index(channel, w.taps, tap))
                    builder.store(lanes.intrinsic("fmuladd", weight, x, builder.load(total)), total)
            for channel, total in zip(channels, sums, strict=True):
                lanes.store(builder.load(total), w.y, builder.add(w.in_y(channel, row), i), mask)

    with counting(builder, 0, w.rows, 1) as row:
        lanes.sweep(w.length, stretch)


def _write_errors(builder: ir.IRBuilder, args: Sequence[ir.Value]) -> None:
    """Add Σ weights[channel, tap] · y[channel, row, i] to x[offsets[tap] + row · pitch + i]."""
    w, lanes = _Writer(builder, args), Lanes.filling(builder, "float32", TAPS)

    def stretch(i: ir.Value, mask: Any) -> None:
        with counting(builder, 0, w.taps, CHANNELS) as first:
            taps = w.tile(first, CHANNELS, w.taps)
            sums = [cgutils.alloca_once_value(builder, lanes.constant(0)) for _ in taps]
            with counting(builder, 0, w.channels, 1) as channel:
                y = lanes.load(w.y, builder.add(w.in_y(channel, row), i), mask)
                for tap, total in zip(taps, sums, strict=True):
                    weight = w.number(lanes, w.weights, w.index(channel, w.taps, tap))
                    builder.store(lanes.intrinsic("fmuladd", weight, y, builder.load(total)), total)
            for at, (tap, total) in enumerate(zip(taps, sums, strict=True)):
                with builder.if_then(builder.icmp_signed("==", tap, builder.add(first, I64(at)))):  # not a repeat
                    place = builder.add(w.in_x(tap, row), i)
                    lanes.store(lanes.add(lanes.load(w.x, place, mask), builder.load(total)), w.x, place, mask)

    with counting(builder, 0, w.rows, 1) as row:
        lanes.sweep(w.length, stretch)


def _write_gradients(builder: ir.IRBuilder, args: Sequence[ir.Value]) -> None:
    """Add y[channel, row, i] · x[offsets[tap] + row · pitch + i] to weights[channel, tap, i mod LANES]."""
    w, lanes = _Writer(builder, args), Lanes.filling(builder, "float32")

    def add(i: ir.Value, mask: Any) -> None:
        i = builder.add(start, i)
        xs = [lanes.load(w.x, builder.add(corner, i), mask) for corner in corners]
        for channel, totals in zip(channels, sums, strict=True):
            y = lanes.load(w.y, builder.add(w.in_y(channel, row), i), mask)
            for x, total in zip(xs, totals, strict=True):
                builder.store(lanes.intrinsic("fmuladd", x, y, builder.load(total)), total)

    with (
        counting(builder, 0, w.rows, 1) as row,
        counting(builder, 0, w.length, _STRETCH) as start,
        counting(builder, 0, w.channels, CHANNELS) as first_channel,
        counting(builder, 0, w.taps, TAPS) as first_tap,
    ):
        channels, taps = w.tile(first_channel, CHANNELS, w.channels), w.tile(first_tap, TAPS, w.taps)
        corners = [w.in_x(tap, row) for tap in taps]
        places = [[builder.mul(w.index(channel, w.taps, tap), I64(LANES)) for tap in taps] for channel in channels]
        sums = [[cgutils.alloca_once_value(builder, lanes.load(w.weights, at, None)) for at in ats] for ats in places]
        lanes.sweep(least(builder, builder.sub(w.length, start), _STRETCH), add)
        for totals, ats in zip(sums, places, strict=True):
            for total, at in zip(totals, ats, strict=True):
                lanes.store(builder.load(total), w.weights, at, None)


class Routines(NamedTuple):
    outputs: Any
    errors: Any
    """The inputs' gradient."""
    gradients: Any
    """The weights'."""


@once
def routines() -> Routines:
    writers = zip(Routines._fields, (10, 9, 9), (_write_outputs, _write_errors, _write_gradients), strict=True)
    return Routines(*(machine_function(f"convolution_{name}", arity, write) for name, arity, write in writers))

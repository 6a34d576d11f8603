"""The order of the rows, which both engines share, and the gathering of a batch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from schuss.engines.compiled.records import Layer, Run
from schuss.engines.compiled.vectors import copy, ramps
from schuss.kernels.calls import routine
from schuss.kernels.compiling import compiled, inner, once
from schuss.kernels.machine import FLOAT, floats, integers, octets


@inner
def mixed(bits: Any) -> Any:
    """The mixing of SplitMix64 (Steele, Lea and Flood 2014), whose high bits are used."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)


@inner
def shuffle(state: Any, order: Any) -> Any:
    """Fisher and Yates's shuffle. Returns the generator's new state."""
    for i in range(1, len(order)):
        state += np.uint64(0x9E3779B97F4A7C15)
        j = (mixed(state) >> np.uint64(32)) * np.uint64(i + 1) >> np.uint64(32)
        order[i], order[j] = order[j], order[i]
    return state


@routine(types.void(Run, Layer, types.int64, types.int64, types.int64[::1], types.int64, types.int64))
def gather(run: Any, first: Any, x: int, y: int, order: Any, start: int, rows: int) -> None:
    """Fill the first layer's inputs and the run's targets with some rows of `order`."""
    width, scale, shift = first.inputs, run.pixel_scale, run.pixel_shift
    for i in range(rows):
        row, target = order[start + i], first.incoming + i * width * FLOAT
        floats(run.y)[i] = floats(y)[row]
        if first.sparse:
            spans, starts = integers(first.incoming), integers(x)
            spans[2 * i], spans[2 * i + 1] = starts[row], starts[row + 1]
        elif run.numbers:
            copy(target, x + row * run.plain * FLOAT, run.plain)
            spans, plain, done = integers(run.spans), floats(x + row * run.plain * FLOAT), 0
            for at in range(run.numbers):
                bins, table = spans[2 * at + 1], run.ramps + done * FLOAT
                ramps(target + (run.plain + done) * FLOAT, plain[spans[2 * at]], table, width - run.plain, bins)
                done += bins
        elif scale:
            to, of = floats(target), octets(x + row * width)
            for j in range(width):
                to[j] = np.float32(of[j]) * scale + shift
        else:
            copy(target, x + row * width * FLOAT, width)


def _shuffle(state: Any, order: Any) -> Any:
    return shuffle(state, order)


@once
def _shuffler() -> Any:
    return compiled(_shuffle, types.uint64(types.uint64, types.int64[::1]))


def epoch_orders(rows: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield the rows in the order in which the compiled loop takes them in each epoch."""
    order, state = rows.astype(np.int64), seed
    while True:
        state = _shuffler()(np.uint64(state), order)
        yield order.copy()

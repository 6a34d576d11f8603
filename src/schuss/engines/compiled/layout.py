"""Where a dense network's weights and activations lie in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from schuss.engines.compiled.passes import LAYER
from schuss.kernels.binding import address, aligned

Layers = list[tuple[np.ndarray, np.ndarray]]

_NARROW = 3  # up to this many outputs, dot products beat the tiled product


def _padded(size: int) -> int:
    """Round a number of floats up to whole cache lines."""
    return -(-size // 16) * 16


def _offsets(sizes: Sequence[int]) -> list[int]:
    """Where each part starts, on a cache line of its own, and where the last one ends."""
    return [0, *accumulate(map(_padded, sizes))]


@dataclass(frozen=True)
class Layout:
    """All weights lie in one flat array: the hidden matrices first, then the last matrix and the biases."""

    shapes: tuple[tuple[int, int], ...]
    offsets: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.offsets[-1]

    def layers(self, flat: np.ndarray) -> Layers:
        """View a flat array as each layer's matrix and biases."""
        depth = len(self.shapes)
        return [
            (flat[matrix : matrix + rows * columns].reshape(rows, columns), flat[bias : bias + rows])
            for (rows, columns), matrix, bias in zip(self.shapes, self.offsets, self.offsets[depth:], strict=False)
        ]

    def flatten(self, layers: Layers) -> np.ndarray:
        flat = aligned(self.size)
        for views, values in zip(self.layers(flat), layers, strict=True):
            views[0][:], views[1][:] = values
        return flat

    def tensors(self, flat: np.ndarray, matrices: bool) -> list[np.ndarray]:
        """The parts that a rule updates: all weights at once, or each hidden matrix and then the rest."""
        hidden = self.layers(flat)[:-1] if matrices else []
        return [*(matrix for matrix, _ in hidden), flat[self.offsets[len(hidden)] :]]

    def workspace(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the table of layers for batches of up to `rows`, and the memory that it points to."""
        sizes = [rows * self.shapes[0][1]]
        strides = [_padded(outputs) for outputs, _ in self.shapes]
        if self.shapes[-1][0] <= _NARROW:
            strides[-1] = 0
        for (outputs, inputs), stride in zip(self.shapes, strides, strict=True):
            sizes += [stride * inputs, rows * outputs, rows * outputs]
        offsets = _offsets(sizes)
        memory = aligned(offsets[-1])
        start = address(memory)
        places = iter(start + memory.itemsize * offset for offset in offsets)
        incoming, table = next(places), []
        for at, (outputs, inputs) in enumerate(self.shapes):
            matrix, bias = (memory.itemsize * self.offsets[i] for i in (at, len(self.shapes) + at))
            transposed, outgoing, error = next(places), next(places), next(places)
            table.append((inputs, outputs, strides[at], matrix, bias, transposed, incoming, outgoing, error))
            incoming = outgoing
        return np.array(table, LAYER), memory


def layout_of(layers: Layers) -> Layout:
    shapes = tuple(matrix.shape for matrix, _ in layers)
    sizes = [matrix.size for matrix, _ in layers] + [bias.size for _, bias in layers]
    return Layout(shapes, tuple(_offsets(sizes)))

"""Where a dense network's weights and activations lie in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice

import numpy as np

from schuss.engines.compiled import regularisers, sparse
from schuss.engines.compiled.records import LAYER
from schuss.engines.compiled.updates import Part
from schuss.engines.networks import Layers
from schuss.kernels.lanes import padded
from schuss.kernels.memory import address, aligned

_NARROW = 3  # up to this many outputs, dot products beat the tiled product


def _offsets(sizes: Sequence[int]) -> list[int]:
    """Where each part starts, on a cache line of its own, and where the last one ends."""
    return [0, *accumulate(map(padded, sizes))]


@dataclass(frozen=True)
class Layout:
    """One flat array: the hidden matrices, the other trained weights, and last batch norm's running statistics."""

    shapes: tuple[tuple[int, int], ...]
    batch_norms: int
    offsets: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.offsets[-1]

    @property
    def trained_size(self) -> int:
        return self.offsets[-1 - self.batch_norms]

    @property
    def weight_count(self) -> int:
        """The trained weights, without the padding between them."""
        return sum(rows * (columns + 1 + 2 * (at < self.batch_norms)) for at, (rows, columns) in enumerate(self.shapes))

    def _places(self, at: int) -> tuple[int, int, int, int]:
        """Where a layer's matrix, biases, scales and running means start. Without batch norm, the last two are 0."""
        depth, offsets = len(self.shapes), self.offsets
        norm, running = offsets[2 * depth + at :: self.batch_norms][:2] if at < self.batch_norms else (0, 0)
        return offsets[at], offsets[depth + at], norm, running

    def layers(self, flat: np.ndarray) -> Layers:
        """View a flat array as each layer's arrays."""
        layers: Layers = []
        for at, (rows, columns) in enumerate(self.shapes):
            matrix, bias, norm, running = self._places(at)
            vectors = (bias, norm, norm + rows, running, running + rows) if norm else (bias,)
            views = (flat[start : start + rows] for start in vectors)
            layers.append((flat[matrix : matrix + rows * columns].reshape(rows, columns), *views))
        return layers

    def flatten(self, layers: Layers) -> np.ndarray:
        flat = aligned(self.size)
        for views, arrays in zip(self.layers(flat), layers, strict=True):
            for view, array in zip(views, arrays, strict=True):
                view[:] = array
        return flat

    def parts(self) -> list[Part]:
        """The tensors that a rule updates, in the order in which they lie."""
        depth, parts = len(self.shapes), []
        for at, (rows, columns) in enumerate(self.shapes):
            matrix, bias, norm, _ = self._places(at)
            vectors = (bias, norm, norm + rows) if norm else (bias,)
            parts += [Part(matrix, (rows, columns), at < depth - 1), *(Part(start, (rows,)) for start in vectors)]
        return sorted(parts)

    def workspace(
        self, rows: int, dropout: bool = False, sigmoid: bool = False, compressed: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the table of layers for batches of up to `rows`, and the memory that it points to."""
        if dropout or self.batch_norms:
            regularisers.link()
        if compressed:
            sparse.link()
        sizes, strides, last = [rows * self.shapes[0][1]], [], len(self.shapes) - 1
        for at, (outputs, inputs) in enumerate(self.shapes):
            strides.append(0 if at == last and outputs <= _NARROW else padded(outputs))
            cells, normalised, masked = rows * outputs, at < self.batch_norms, dropout and at < last
            sizes += [strides[-1] * inputs, cells, cells]
            sizes += [cells * (normalised or masked), 2 * outputs * normalised, cells * masked]
        offsets = _offsets(sizes)
        memory = aligned(offsets[-1])
        start = address(memory)
        places = iter(size and start + memory.itemsize * offset for size, offset in zip(sizes, offsets, strict=False))
        incoming, table = next(places), []
        for at, (outputs, inputs) in enumerate(self.shapes):
            weights = (memory.itemsize * place for place in self._places(at))
            transposed, outgoing, error, passed, moments, mask = islice(places, 6)
            buffers = (transposed, incoming, outgoing, error, passed or outgoing, moments, mask)
            table.append((inputs, outputs, strides[at], sigmoid, compressed and not at, *weights, *buffers))
            incoming = passed or outgoing
        return np.array(table, LAYER), memory


def layout_of(layers: Layers) -> Layout:
    norms = [2 * layer[1].size for layer in layers if len(layer) > 2]
    sizes = [layer[0].size for layer in layers] + [layer[1].size for layer in layers] + norms + norms
    return Layout(tuple(layer[0].shape for layer in layers), len(norms), tuple(_offsets(sizes)))

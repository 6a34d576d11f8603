"""A program's entries for tensors of one size: as machine code reads them, and with what they cost."""

import math
from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from schuss.compiler.llvm.arithmetic import is_series
from schuss.compiler.llvm.entries import Entry, Loop, entries, partial_sums
from schuss.compiler.llvm.kernel import kernel_for
from schuss.compiler.lowering import Call, Lowered, Pass
from schuss.compiler.program import DECOMPOSITIONS
from schuss.kernels.decompositions import work_size
from schuss.kernels.lanes import BYTES
from schuss.kernels.memory import address
from schuss.rules.shapes import size_of
from schuss.rules.values import SYMMETRIC

# Costs count the elements of a simple rule.
CALL = 100
_MULTIPLICATIONS = 20  # of a product, in the time of one such element
_BLOCK, _MOST_BLOCKS = 4096, 64


class Listing:
    """At `address` stand two int64 for each entry: the addresses of its kernel and of its words.

    Args:
        count: How many entries to list. A GPU needs only the first.
    """

    def __init__(self, lowered: Lowered, lengths: Mapping[str, int], count: int | None = None) -> None:
        self.entries, self._lowered, self._lengths = entries(lowered)[:count], lowered, lengths
        self._words = [word for entry in self.entries for word in entry.words]
        values = [
            word if isinstance(word, int) else sum(size_of(each, lengths) for each in word) for word in self._words
        ]
        self._memory = np.array([0] * 2 * len(self.entries) + values, np.int64)
        self.address = address(self._memory)
        starts = accumulate(
            (8 * len(entry.words) for entry in self.entries), initial=self.address + 16 * len(self.entries)
        )
        kernels = (kernel_for(entry.kernel).address if entry.kernel else 0 for entry in self.entries)
        self._memory[: 2 * len(self.entries)] = [word for pair in zip(kernels, starts, strict=False) for word in pair]

        # Each block has partial sums of its own, which must stay small beside the tensor.
        least = max(_BLOCK, 16 * max(map(self._partial_sums, self.entries)))
        self.blocks = min(_MOST_BLOCKS, 2 ** max(0, (math.prod(lengths.values()) // least).bit_length() - 1))
        self.work = max(map(self._work, self.entries))
        """The bytes that the most demanding entry needs at `Column.WORK`."""
        self.costs, totals = list(map(self._cost, self.entries)), [float(CALL)] * len(lowered.branches)
        for entry, cost in zip(self.entries[1:], self.costs[1:], strict=True):
            totals[entry.branch] += cost
        self.cost = 0.9 * min(totals) + 0.1 * max(totals)
        """Of an average step, in which the dearest branch is rare."""

    def sizes(self) -> list[int]:
        """The addresses of the words that hold sizes. An elementwise program's tensor shrinks if they do."""
        first = self.address + 16 * len(self.entries)
        return [first + 8 * at for at, word in enumerate(self._words) if not isinstance(word, int)]

    def _partial_sums(self, entry: Entry) -> int:
        program, stage = self._lowered.program, entry.stage
        sums = partial_sums(stage, program) if isinstance(stage, Pass) else []
        return sum(size_of(program.nodes[at].shape, self._lengths) for at in sums)

    def _work(self, entry: Entry) -> int:
        stage, program = entry.stage, self._lowered.program
        if isinstance(stage, Pass):
            return 8 * self.blocks * self._partial_sums(entry)
        if entry.kernel and stage.coarse:
            return BYTES[program.precision] * sum(size_of(each.shape, self._lengths) for each in stage.operands)
        if entry.kernel is None or stage.node.op not in DECOMPOSITIONS:
            return 0
        return (
            work_size(stage.node.op, *(size_of([axis], self._lengths) for axis in stage.node.shape))
            * BYTES[program.precision]
        )

    def _cost(self, entry: Entry) -> float:
        stage, kernel = entry.stage, entry.kernel
        if isinstance(kernel, Loop) and isinstance(stage, Pass):
            return size_of(stage.shape, self._lengths) * (1 + sum(is_series(each.op) for each in kernel.operations))
        if not isinstance(stage, Call) or (kernel and kernel[0] in ("mirror", "pair")):
            return 0
        op, args, shape, label = stage.node
        terms = size_of(self._lowered.program.nodes[args[0]].shape[-1:], self._lengths)
        work = {"matmul": 0.6 if label == SYMMETRIC else 1.0, **dict.fromkeys(DECOMPOSITIONS, 10.0)}.get(op, 0)
        return size_of(shape, self._lengths) * max(1, work * terms / _MULTIPLICATIONS)

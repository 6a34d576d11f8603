"""The table through which compiled kernels find their tensors: a row of int64 for each.

Sizes and settings are in the table and not in the kernels, so neither a new shape nor a new rate compiles anything.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from schuss.compiler.backend import ABSENT, Target
from schuss.compiler.lowering import Lowered, Place
from schuss.kernels.lanes import BYTES
from schuss.kernels.memory import LINE, address, whole_lines
from schuss.rules.shapes import size_of

Made = TypeVar("Made")


class Column(IntEnum):
    """The columns that every row starts with."""

    GRADIENT = 0
    WEIGHT = 1
    NUMBERS = 2
    BRANCH = 3
    """The head writes it."""
    SCRATCH = 4
    """The address that the buffers' offsets count from, or 0 for the scratch memory of whichever thread runs it."""
    SHARES = 5
    TOTALS = 6
    BLOCKS = 7
    """On the CPU, the number of parts that threads may divide each stage into."""
    WORK = 8
    """On the CPU, the offset of memory for partial sums and decompositions."""


@cache
def columns(lowered: Lowered) -> dict[Place | str, int]:
    """The columns of the axes' lengths, the state's addresses, the buffers' offsets and the cells' float64 bits."""
    program = lowered.program
    state = (Place("state", name) for name in program.state)
    buffers = (Place("buffer", at) for at in range(len(lowered.buffers)))
    own: list[Place | str] = [*program.shape, *state, *buffers, *lowered.cells]
    fixed: dict[Place | str, int] = {Place("gradient"): int(Column.GRADIENT), Place("weight"): int(Column.WEIGHT)}
    return fixed | {key: column for column, key in enumerate(own, len(Column))}


class Row(NamedTuple):
    target: Target
    lowered: Lowered

    def buffer_sizes(self) -> list[int]:
        """In bytes."""
        return [size_of(axes, self.target.lengths) * BYTES[dtype] for axes, dtype in self.lowered.buffers]


class Table:
    """A target that counts several matrices has a row for each."""

    def __init__(self, targets: Sequence[Target], lowered: Sequence[Lowered], spare: int = 0) -> None:
        self.rows = [Row(*pair) for pair in zip(targets, lowered, strict=True) for _ in range(pair[0].count)]
        width = max(max(columns(each).values()) for each in set(lowered)) + 1
        words = [word for target in targets for row in _words(target) for word in row + [0] * (width - len(row))]
        self.memory = np.array(words + [0] * spare, np.int64)
        """The rows, and some spare words after them."""
        self.words = self.memory[: len(words)].reshape(-1, width)
        self.gradients, self._owners = self.words[:, Column.GRADIENT], None
        if len(self.rows) > len(targets):
            self._owners = np.repeat(np.arange(len(targets)), [target.count for target in targets])
            self._offsets = self.words[:, Column.WEIGHT] - [address(row.target.weight) for row in self.rows]

    def send(self, addresses: np.ndarray) -> None:
        if self._owners is not None:
            addresses = addresses[self._owners]
            addresses += self._offsets * (addresses != ABSENT)
        self.gradients[:] = addresses

    def for_each_size(self, make: Callable[[Lowered, Mapping[str, int]], Made]) -> list[Made]:
        """Something for each row, made once for each program and size."""
        keys = [(row.lowered, *row.target.lengths.values()) for row in self.rows]
        made = {
            key: make(row.lowered, row.target.lengths) for key, row in dict(zip(keys, self.rows, strict=True)).items()
        }
        return [made[key] for key in keys]

    def lay_out(self, batch: Sequence[int]) -> int:
        """Give rows of one program and size their buffers, each as one array for all. Return the bytes taken."""
        row, end = self.rows[batch[0]], 0
        for at, size in enumerate(row.buffer_sizes()):
            self.words[batch, columns(row.lowered)[Place("buffer", at)]] = end + size * np.arange(len(batch))
            end += whole_lines(size * len(batch)) + LINE  # arrays a power of two apart would collide in the cache
        return end

    def allot(
        self, turns: Iterable[Sequence[tuple[list[int], int]]], least: int, allocate: Callable[[int], Any]
    ) -> Any:
        """Return the scratch memory, in which the batches of one turn lie side by side and the turns take turns.

        Each batch comes with its bytes. One that keeps its buffers from round to round lies beyond the others.
        """
        taken, kept = list[tuple[list[int], int]](), list[tuple[list[int], int]]()
        for turn in turns:
            end = 0
            for batch, size in turn:
                if self.rows[batch[0]].lowered.keeps_buffers:
                    kept.append((batch, size))
                else:
                    taken.append((batch, end))
                    end += whole_lines(size)
            least = max(least, end)
        for batch, size in kept:
            taken.append((batch, least))
            least += whole_lines(size)
        scratch = allocate(least + LINE)
        for batch, start in taken:
            self.words[batch, Column.SCRATCH] = address(scratch) + start
        return scratch

    def batches(self, rows: Iterable[int], most_bytes: int) -> Iterator[list[int]]:
        """Group the rows that share a program and a size, within a limit on their buffers."""
        alike = defaultdict(list)
        for at in rows:
            alike[self.rows[at].lowered, *self.rows[at].target.lengths.values()].append(at)
        for members in alike.values():
            most = max(1, most_bytes // max(1, sum(self.rows[members[0]].buffer_sizes())))
            yield from (members[start : start + most] for start in range(0, len(members), most))

    def taking(self, branch: int, batch: Any) -> np.ndarray:
        """Which rows of a batch take a branch in this step."""
        words = self.words[batch]
        return (words[:, Column.GRADIENT] != ABSENT) & (words[:, Column.BRANCH] == branch)


def _words(target: Target) -> Iterator[list[int]]:
    """A target's rows, up to its state."""
    arrays = [target.weight, *map(target.state.__getitem__, target.program.state)]
    starts, numbers = list(map(address, arrays)), address(target.numbers)
    for at in range(target.count):
        weight, *state = (
            (a + at * x.nbytes // target.count for a, x in zip(starts, arrays, strict=True)) if at else starts
        )
        yield [ABSENT, weight, numbers, *[0] * (len(Column) - 3), *target.lengths.values(), *state]

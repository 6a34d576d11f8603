"""Describe each stage as a kernel and the words that it is called with.

A kernel's description names no state, axis or size. So stages that compute alike share their machine code, within a
rule and across rules, shapes and settings.
"""

from functools import cache
from itertools import groupby
from typing import NamedTuple

from schuss.compiler.llvm.arithmetic import cheapest
from schuss.compiler.lowering import Lowered, Pass, Place, Stage, branching
from schuss.compiler.program import DECOMPOSITIONS, Program
from schuss.compiler.table import Column, columns
from schuss.kernels import decompositions
from schuss.kernels.memory import address
from schuss.rules.shapes import ONE, Shape
from schuss.rules.values import CONDITIONS, SYMMETRIC

Word = int | list[Shape]
"""A number, or shapes whose sizes add up to one."""

Moves = tuple[bool, ...]
"""For each loop, whether an array moves with it. A scalar has none."""


class Slot(NamedTuple):
    """How a kernel finds an address, from two words on: a column of the row, and a number that depends on the kind.

    An "array" lies where the column says, counted from the scratch memory if the number is -1. A "cell" lies in the
    column itself. An "item" is the float64 with that number in the array whose address the column holds.
    """

    kind: str
    word: int
    dtype: str = "float64"


class Operation(NamedTuple):
    op: str
    """One of `arithmetic.operations`, or "read", "read_condition", "constant", "length" or "index"."""
    args: tuple[int, ...]
    moves: Moves
    source: Slot | int | str | None = None
    """What is read, the word of a length, or a constant in hexadecimal."""


class Sum(NamedTuple):
    value: int
    moves: Moves
    target: Slot | int
    """A sum across the outermost loop has a word instead: the elements before it in each block's partial sums."""


class Loop(NamedTuple):
    """A pass. Its first words are the extents of its loops; without any, it computes scalars."""

    rank: int
    precision: str
    narrow_dtype: str
    operations: tuple[Operation, ...]
    stores: tuple[tuple[int, Slot], ...]
    sums: tuple[Sum, ...]
    conditions: tuple[int, ...]
    choices: int
    """The first word of the branches that the conditions choose from."""


class Routine(NamedTuple):
    """A call, or the completion of the entry before it. Its first words are sizes, and its slots follow."""

    op: str
    precision: str
    slots: tuple[Slot, ...]


class Entry(NamedTuple):
    branch: int
    """-1 for the head, which is the first entry."""
    round: int
    stage: Stage
    kernel: Loop | Routine | None
    """None if a library makes the call."""
    words: list[Word]

    @property
    def is_divisible(self) -> bool:
        if isinstance(self.kernel, Loop):
            return self.kernel.rank > 0
        return self.kernel is not None and self.kernel.op in ("matmul", "paired_matmul", "transpose")


@cache
def entries(lowered: Lowered) -> list[Entry]:
    found = [Entry(-1, 0, lowered.head, *_Describer(lowered, lowered.program).loop(lowered.head))]
    for branch, (program, rounds) in enumerate(lowered.branches):
        for round, stage in ((round, stage) for round, stages in enumerate(rounds) for stage in stages):
            found += [Entry(branch, round, stage, *each) for each in _described(lowered, program, stage)]
    return found


def partial_sums(stage: Pass, program: Program) -> list[int]:
    """The sums that cross the outermost loop. Each block adds its part in float64, and the parts are added later."""
    first = next((at for at, axis in enumerate(stage.shape) if axis != ONE), 0)
    return [at for at, _ in stage.sums if not _has(program.nodes[at].shape, first)]


def _described(lowered: Lowered, program: Program, stage: Stage) -> list[tuple[Loop | Routine | None, list[Word]]]:
    def routine(op: str, sizes: list[Word], *places: Place) -> tuple[Routine, list[Word]]:
        describer = _Describer(lowered, program, sizes)
        return Routine(op, program.precision, tuple(map(describer.slot, places))), describer.words

    if isinstance(stage, Pass):
        shapes = [program.nodes[at].shape for at in partial_sums(stage, program)]
        places = tuple(place for at, place in stage.sums if at in partial_sums(stage, program))
        adding = [routine("add_parts", [shapes[i : i + 1], shapes[:i]], place) for i, place in enumerate(places)]
        return [_Describer(lowered, program).loop(stage), *adding]
    if lowered.library:
        return [(None, [])]
    (op, _, shape, label), places = stage.node, (stage.target, *(each.place for each in stage.operands))
    sizes: list[Word] = [[shape[:1]], [shape[1:]]]
    if op in DECOMPOSITIONS:
        return [routine(op, [*sizes, address(decompositions.library(program.precision))], *places)]
    if op == "transpose":
        return [routine(op, sizes, *places)]
    terms: Word = [stage.operands[1].shape[:1]]
    words = [*sizes, terms, int(stage.operands[0].transposed), int(label == SYMMETRIC)]
    products = [routine(each, words, *places) for each in (("pair", "paired_matmul") if stage.coarse else (op,))]
    return [*products, *[routine("mirror", sizes, stage.target)] * (label == SYMMETRIC)]


def _has(shape: Shape, axis: int) -> bool:
    return bool(shape) and shape[axis] != ONE


class _Describer:
    def __init__(self, lowered: Lowered, program: Program, words: list[Word] | None = None) -> None:
        self.lowered, self.program, self.words = lowered, program, list(words or ())

    def word(self, *words: Word) -> int:
        self.words += words
        return len(self.words) - len(words)

    def slot(self, place: Place) -> Slot:
        if place.kind in ("share", "total"):
            return Slot("item", self.word(Column.SHARES if place.kind == "share" else Column.TOTALS, int(place.key)))
        word = self.word(columns(self.lowered)[place], -(place.kind == "buffer"))
        if place.kind == "cell":
            return Slot("cell", word)
        is_scalar = place.kind == "state" and not self.program.state[str(place.key)]
        return Slot("array", word, "float64" if is_scalar else self.lowered.dtype(place))

    def loop(self, stage: Pass) -> tuple[Loop, list[Word]]:
        """Neighbouring axes share a loop unless some array has one of them and not the other."""
        program, nodes = self.program, self.program.nodes
        plan = branching(self.lowered.program)
        conditions = plan.conditions if stage is self.lowered.head else ()
        computed = program.needed([*(at for at, _ in (*stage.stores, *stage.sums)), *conditions], stage.reads)
        read = sorted({arg for at in computed for arg in nodes[at].args}.union(dict(stage.stores)) & stage.reads.keys())
        arrays = [*read, *(at for at in computed if nodes[at].op in ("index", "sum"))]
        axes = [at for at, axis in enumerate(stage.shape) if axis != ONE]
        runs = [list(run) for _, run in groupby(axes, lambda axis: [_has(nodes[at].shape, axis) for at in arrays])]
        self.words += [[tuple(stage.shape[axis] for axis in run)] for run in runs]
        order = {at: i for i, at in enumerate(at for at in (*read, *computed) if at not in dict(stage.sums))}

        def moves(at: int) -> Moves:
            return tuple(_has(nodes[at].shape, run[0]) for run in runs) if nodes[at].shape else ()

        def operation(at: int) -> Operation:
            op, args, shape, label = nodes[at]
            if (constant := program.constant(at)) is not None:
                return Operation("constant", (), (), constant.hex())
            if at in stage.reads:
                return Operation(
                    "read_condition" if op in CONDITIONS else "read", (), moves(at), self.slot(stage.reads[at])
                )
            if op == "number":
                return Operation("read", (), (), Slot("item", self.word(Column.NUMBERS, program.numbers.index(label))))
            if op == "length":
                return Operation(op, (), (), self.word([(str(label),)]))
            return Operation(cheapest(program, at) if shape else op, tuple(order[arg] for arg in args), moves(at))

        def summed(at: int, place: Place) -> Sum:
            before = partial_sums(stage, program)
            target = (
                self.word([nodes[each].shape for each in before[: before.index(at)]])
                if at in before
                else self.slot(place)
            )
            return Sum(order[nodes[at].args[0]], moves(at) or (False,) * len(runs), target)

        operations = tuple(map(operation, order))
        return Loop(
            len(runs),
            program.precision if runs else "float64",
            program.dtype if any(each.op == "narrow" for each in operations) else "",
            operations,
            tuple((order[at], self.slot(place)) for at, place in stage.stores),
            tuple(summed(*each) for each in stage.sums),
            tuple(order[at] for at in conditions),
            self.word(*plan.choices) if conditions else 0,
        ), self.words

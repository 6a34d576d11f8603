"""A pass as LLVM loops over explicit vectors."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from schuss.compiler.llvm.arithmetic import is_series, operations
from schuss.compiler.llvm.entries import Loop, Moves, Operation, Slot, Sum
from schuss.compiler.table import Column
from schuss.kernels.lanes import DOUBLE, I32, I64, Lanes, counting, least, pointer

_ELEMENTS = 256  # the grain of a single loop, so that few vectors are partly filled


@dataclass(frozen=True)
class Arguments:
    """A kernel's arguments, and the code that reads what they point to."""

    builder: ir.IRBuilder
    row: ir.Value
    scratch: ir.Value
    words: ir.Value
    start: ir.Value
    stop: ir.Value

    def word(self, at: int | ir.Value) -> ir.Value:
        return self.builder.load(pointer(self.builder, self.words, I64, at))

    def field(self, column: int | ir.Value) -> ir.Value:
        return self.builder.load(
            pointer(self.builder, self.row, I64, int(column) if isinstance(column, int) else column)
        )

    def address(self, slot: Slot) -> ir.Value:
        builder, column, number = self.builder, self.word(slot.word), self.word(slot.word + 1)
        if slot.kind == "cell":
            return builder.add(self.row, builder.mul(column, I64(8)))
        start = builder.and_(self.scratch, number) if slot.kind == "array" else builder.mul(number, I64(8))
        return builder.add(self.field(column), start)

    def work(self) -> ir.Value:
        return self.builder.add(self.scratch, self.field(Column.WORK))

    def partial_sums(self, before: ir.Value) -> ir.Value:
        """Where a sum's parts start, given the elements of the sums before it."""
        return self.builder.add(self.work(), reduce(self.builder.mul, (before, self.field(Column.BLOCKS), I64(8))))

    def part(self, extent: ir.Value, grain: int, start: ir.Value, stop: ir.Value) -> list[ir.Value]:
        """Where some blocks begin and end along an extent: at multiples of the grain, so a block may be empty."""
        builder, blocks = self.builder, self.field(Column.BLOCKS)
        edges = (
            builder.add(builder.udiv(builder.mul(block, extent), blocks), I64(grain - 1)) for block in (start, stop)
        )
        return [least(builder, builder.and_(edge, I64(-grain)), extent) for edge in edges]

    def scalar(self, operation: Operation) -> ir.Value:
        """One that has no arguments, in float64."""
        builder, source = self.builder, operation.source
        if isinstance(source, str):
            return DOUBLE(float.fromhex(source))
        if not isinstance(source, Slot):
            return builder.sitofp(self.word(source), DOUBLE)
        value = builder.load(pointer(builder, self.address(source), DOUBLE))
        return builder.fcmp_ordered("!=", value, DOUBLE(0)) if operation.op == "read_condition" else value


def write_scalars(given: Arguments, loop: Loop) -> None:
    builder, write, values = given.builder, operations(Lanes(given.builder, "float64", 1), ""), list[ir.Value]()
    for each in loop.operations:
        values.append(write[each.op](*(values[arg] for arg in each.args)) if each.args else given.scalar(each))
    for at, slot in loop.stores:
        number = values[at] if values[at].type == DOUBLE else builder.uitofp(values[at], DOUBLE)
        builder.store(number, pointer(builder, given.address(slot), DOUBLE))
    if loop.conditions:
        outcome = I64(0)
        for at in loop.conditions:
            outcome = builder.add(builder.mul(outcome, I64(2)), builder.zext(values[at], I64))
        branch = given.word(builder.add(outcome, I64(loop.choices)))
        builder.store(branch, pointer(builder, given.row, I64, int(Column.BRANCH)))


class Loops:
    """The innermost loop takes whole vectors, and then the rest under a mask."""

    def __init__(self, given: Arguments, loop: Loop) -> None:
        self.given, self.builder, self.loop = given, given.builder, loop
        self.lanes = Lanes.filling(self.builder, loop.precision)
        # A series is a long chain in which each operation waits for the last. Several vectors fill the waits.
        self.serial = any(is_series(each.op) for each in loop.operations)
        self.wide_lanes = Lanes.filling(self.builder, loop.precision, 8 if self.serial else 2)
        # What the loops need of the table is read here. Within them, any store might have changed it.
        self.extents = list(map(given.word, range(loop.rank)))
        self.scalars = {at: given.scalar(each) for at, each in enumerate(loop.operations) if not each.moves}
        slots = [*(each.source for each in loop.operations if each.moves), *(slot for _, slot in loop.stores)]
        self.addresses = {slot: given.address(slot) for slot in slots if isinstance(slot, Slot)}

    def write(self) -> None:
        given, builder, grain = self.given, self.builder, _ELEMENTS if self.loop.rank == 1 else 1
        if not self.loop.sums:
            top, bottom = given.part(self.extents[0], grain, given.start, given.stop)
            self._nest(top, bottom, {})
            return
        with counting(builder, given.start, given.stop, 1) as block:
            top, bottom = given.part(self.extents[0], grain, block, builder.add(block, I64(1)))
            targets = {}
            for each in self.loop.sums:
                size = reduce(
                    builder.mul, (n for n, moves in zip(self.extents[1:], each.moves[1:], strict=True) if moves), I64(1)
                )
                if isinstance(each.target, Slot):
                    start, rows = given.address(each.target), (top, bottom)
                else:
                    start = given.partial_sums(given.word(each.target))
                    start, rows = builder.add(start, reduce(builder.mul, (block, size, I64(8)))), (I64(0), I64(1))
                targets[each], kind = start, self._lanes_of(each, 1)
                with counting(builder, builder.mul(rows[0], size), builder.mul(rows[1], size), 1) as index:
                    kind.store(kind.constant(0), start, index)
            self._nest(top, bottom, targets)

    def _nest(self, top: ir.Value, bottom: ir.Value, targets: Mapping[Sum, ir.Value]) -> None:
        builder = self.builder
        *outer, (start, stop) = [(top, bottom), *((I64(0), extent) for extent in self.extents[1:])]
        with ExitStack() as loops:
            indices = [loops.enter_context(counting(builder, *bounds, 1)) for bounds in outer]
            whole = self.wide_lanes.last_whole(start, stop)
            for lanes, first, last in ((self.wide_lanes, start, whole), (self.lanes, whole, stop)):
                # A sum along the innermost loop stays in registers until that ends.
                wide, along = Lanes(builder, "float64", lanes.count), [each for each in targets if not each.moves[-1]]
                running = {each: cgutils.alloca_once_value(builder, wide.constant(0)) for each in along}
                with builder.if_then(builder.icmp_signed("<", first, last)):
                    with counting(builder, first, last, lanes.count) as index:
                        mask = None if lanes is self.wide_lanes else lanes.first(builder.sub(last, index))
                        self._body(lanes, [*indices, index], mask, targets, running)
                    for each, total in running.items():
                        self._add(each, wide.total(builder.load(total)), 1, targets[each], indices, None)

    def _body(
        self,
        lanes: Lanes,
        indices: Sequence[ir.Value],
        mask: Any,
        targets: Mapping[Sum, ir.Value],
        running: Mapping[Sum, ir.Value],
    ) -> None:
        builder, write, values = self.builder, operations(lanes, self.loop.narrow_dtype), dict[int, ir.Value]()

        def value(at: int) -> ir.Value:
            """Each is written just before its first use, which spares registers."""
            if at not in values:
                op, args, _, _ = self.loop.operations[at]
                values[at] = write[op](*map(value, args)) if args else self._input(lanes, at, indices, mask)
            return values[at]

        for each, start in targets.items():
            if each in running:
                term = value(each.value) if mask is None else builder.select(mask, value(each.value), lanes.constant(0))
                total = builder.load(running[each])
                builder.store(builder.fadd(total, builder.fpext(term, total.type)), running[each])
            else:
                self._add(each, value(each.value), lanes.count, start, indices, mask)
        offset = self._offset((True,) * self.loop.rank, indices)
        for vector, slot in [(value(at), slot) for at, slot in self.loop.stores]:  # all loads precede the first store
            lanes.store(vector, self.addresses[slot], offset, mask, slot.dtype)

    def _input(self, lanes: Lanes, at: int, indices: Sequence[ir.Value], mask: Any) -> ir.Value:
        builder, (op, _, moves, slot) = self.builder, self.loop.operations[at]
        if not moves:  # LLVM moves this out of the loop
            return lanes.splat(
                self.scalars[at] if op == "read_condition" else builder.fptrunc(self.scalars[at], lanes.element)
            )
        offset = self._offset(moves, indices)
        if not isinstance(slot, Slot):  # an index
            steps = lanes.of(I32)([I32(lane * moves[-1]) for lane in range(lanes.count)])
            return builder.sitofp(builder.add(lanes.splat(builder.trunc(offset, I32)), steps), lanes.type)
        if not moves[-1]:
            return lanes.splat(Lanes(builder, lanes.precision, 1).load(self.addresses[slot], offset, None, slot.dtype))
        if self.serial and mask is None:  # the processor cannot see past so long a body to the next loads
            lanes.prefetch(self.addresses[slot], builder.add(offset, I64(4 * lanes.count)), slot.dtype)
        return lanes.load(self.addresses[slot], offset, mask, slot.dtype)

    def _add(
        self, each: Sum, term: ir.Value, count: int, start: ir.Value, indices: Sequence[ir.Value], mask: Any
    ) -> None:
        lanes, offset = self._lanes_of(each, count), self._offset(each.moves, indices)
        term = (self.builder.fpext if lanes.precision == "float64" else self.builder.fptrunc)(term, lanes.type)
        lanes.store(self.builder.fadd(lanes.load(start, offset, mask), term), start, offset, mask)

    def _lanes_of(self, each: Sum, count: int) -> Lanes:
        return Lanes(self.builder, each.target.dtype if isinstance(each.target, Slot) else "float64", count)

    def _offset(self, moves: Moves, indices: Sequence[ir.Value]) -> ir.Value:
        offset = I64(0)
        for extent, index, does in zip(self.extents, indices, moves, strict=False):
            offset = self.builder.add(self.builder.mul(offset, extent), index) if does else offset
        return offset

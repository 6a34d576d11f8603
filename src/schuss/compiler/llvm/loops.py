"""A pass as LLVM loops over explicit vectors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, reduce
from itertools import groupby
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from schuss.compiler.llvm.arithmetic import TRANSCENDENTAL, cheapest, operations
from schuss.compiler.lowering import Lowered, Pass, Place
from schuss.compiler.program import Program
from schuss.compiler.table import Column, columns
from schuss.kernels.lanes import DOUBLE, I32, I64, Lanes, counting, least, pointer
from schuss.rules.shapes import ONE, Shape, factors
from schuss.rules.values import CONDITIONS

_ELEMENTS = 256  # in a block at least: a multiple of every loop's stride, so that no result depends on the blocks
_ROWS = 16  # in a block at least, so that the blocks' partial sums are small beside the tensor


@dataclass(frozen=True)
class Tensor:
    """Writes the code that reads a tensor's row of the table."""

    builder: ir.IRBuilder
    lowered: Lowered
    program: Program
    row: ir.Value
    scratch: ir.Value
    start: ir.Value
    stop: ir.Value

    def word(self, column: int) -> ir.Value:
        return pointer(self.builder, self.row, I64, int(column))

    def field(self, column: int) -> ir.Value:
        return self.builder.load(self.word(column))

    def size(self, axes: Iterable[str]) -> ir.Value:
        return reduce(self.builder.mul, (self.field(columns(self.lowered)[name]) for name in factors(axes)), I64(1))

    def address(self, place: Place) -> ir.Value:
        builder = self.builder
        if place.kind in ("share", "total"):
            sums = self.field(Column.SHARES if place.kind == "share" else Column.TOTALS)
            return builder.add(sums, I64(8 * int(place.key)))
        column = columns(self.lowered)[place]
        if place.kind == "cell":
            return builder.add(self.row, I64(8 * column))
        return builder.add(self.scratch, self.field(column)) if place.kind == "buffer" else self.field(column)

    def work(self) -> ir.Value:
        return self.builder.add(self.scratch, self.field(Column.WORK))

    def part(self, extent: ir.Value, grain: int, start: ir.Value, stop: ir.Value) -> list[ir.Value]:
        """Where some blocks begin and end along an extent."""
        builder, blocks = self.builder, self.field(Column.BLOCKS)
        each = builder.udiv(builder.add(extent, builder.sub(blocks, I64(1))), blocks)
        each = builder.and_(builder.add(each, I64(grain - 1)), I64(-grain))
        return [least(builder, builder.mul(block, each), extent) for block in (start, stop)]

    def scalars(self, reads: Mapping[int, Place]) -> Callable[[int], ir.Value]:
        """Return a function that writes the code for a scalar, in float64, once."""
        builder, program = self.builder, self.program
        write = operations(Lanes(builder, "float64", 1), program.dtype)

        @cache
        def scalar(at: int) -> ir.Value:
            op, args, _, label = program.nodes[at]
            if (constant := program.constant(at)) is not None:
                return DOUBLE(constant)
            if at in reads:
                value = builder.load(pointer(builder, self.address(reads[at]), DOUBLE))
                return builder.fcmp_ordered("!=", value, DOUBLE(0)) if op in CONDITIONS else value
            if op == "number":
                return builder.load(pointer(builder, self.field(Column.NUMBERS), DOUBLE, program.numbers.index(label)))
            if op == "length":
                return builder.sitofp(self.size([str(label)]), DOUBLE)
            return write[op](*map(scalar, args))

        return scalar

    def store_scalar(self, value: ir.Value, place: Place) -> None:
        number = value if value.type == DOUBLE else self.builder.uitofp(value, DOUBLE)
        self.builder.store(number, pointer(self.builder, self.address(place), DOUBLE))


def partial_sums(stage: Pass, program: Program) -> list[int]:
    """The sums that cross the outermost loop. Each block adds its part in float64, and the parts are added later."""
    first = next((at for at, axis in enumerate(stage.shape) if axis != ONE), 0)
    return [at for at, _ in stage.sums if not _has(program.nodes[at].shape, first)]


def _has(shape: Shape, axis: int) -> bool:
    return bool(shape) and shape[axis] != ONE


class Loops:
    """Neighbouring axes share a loop unless some array has one of them and not the other."""

    def __init__(self, tensor: Tensor, stage: Pass) -> None:
        self.tensor, self.builder, self.program, self.stage = tensor, tensor.builder, tensor.program, stage
        nodes = self.program.nodes
        self.computed = stage.computed(self.program)
        arrays = [*stage.reads, *(at for at in self.computed if nodes[at].op in ("index", "sum"))]
        axes = [at for at, axis in enumerate(stage.shape) if axis != ONE]
        runs = [list(run) for _, run in groupby(axes, lambda axis: [_has(nodes[at].shape, axis) for at in arrays])]
        self.loops = [run[0] for run in runs]
        self.extents = [tensor.size(stage.shape[axis] for axis in run) for run in runs]
        self.grain = _ELEMENTS if len(runs) == 1 else _ROWS

        self.lanes = Lanes.filling(self.builder, self.program.precision)
        # A series is a long chain in which each operation waits for the last. Several vectors fill the waits.
        self.serial = any(nodes[at].op in TRANSCENDENTAL for at in self.computed)
        self.wide_lanes = Lanes.filling(self.builder, self.program.precision, 8 if self.serial else 2)

        # What the loops need of the table is read here. Within them, any store might have changed it.
        scalar, places = (
            tensor.scalars(stage.reads),
            [*stage.reads.values(), *(p for _, p in (*stage.stores, *stage.sums))],
        )
        self.scalars = {at: scalar(at) for at in stage.reads if not nodes[at].shape}
        self.addresses = {place: tensor.address(place) for place in dict.fromkeys(places)}
        self.blocks, self.partials, start = tensor.field(Column.BLOCKS), {}, tensor.work()
        for at in partial_sums(stage, self.program):
            self.partials[at] = start, (size := tensor.size(nodes[at].shape))
            start = self.builder.add(start, self.builder.mul(self.builder.mul(size, self.blocks), I64(8)))

    def write(self) -> None:
        tensor, builder = self.tensor, self.builder
        if not self.stage.sums:
            self._nest(*tensor.part(self.extents[0], self.grain, tensor.start, tensor.stop), {})
            return
        with counting(builder, tensor.start, tensor.stop, 1) as block:
            top, bottom = tensor.part(self.extents[0], self.grain, block, builder.add(block, I64(1)))
            sums = {}
            for at, place in self.stage.sums:
                if at in self.partials:
                    start, size = self.partials[at]
                    sums[at] = builder.add(start, builder.mul(builder.mul(block, size), I64(8))), "float64"
                    cleared = I64(0), size
                else:
                    sums[at] = self.addresses[place], self.program.precision
                    stride = self._strides(self.program.nodes[at].shape)[0]
                    cleared = builder.mul(top, stride), builder.mul(bottom, stride)
                kind = Lanes(builder, sums[at][1], 1)
                with counting(builder, *cleared, 1) as index:
                    kind.store(kind.constant(0), sums[at][0], index)
            self._nest(top, bottom, sums)

    def add_partial_sums(self) -> None:
        builder, wide = self.builder, Lanes(self.builder, "float64", self.lanes.count)
        for at, place in (pair for pair in self.stage.sums if pair[0] in self.partials):
            start, size = self.partials[at]
            own = self.lanes if self.program.nodes[at].shape else wide

            def add(
                index: ir.Value, mask: Any, start: Any = start, size: Any = size, place: Any = place, own: Lanes = own
            ) -> None:
                total = cgutils.alloca_once_value(builder, wide.constant(0))
                with counting(builder, 0, self.blocks, 1) as block:
                    part = wide.load(start, builder.add(builder.mul(block, size), index), mask)
                    builder.store(builder.fadd(builder.load(total), part), total)
                own.store(builder.fptrunc(builder.load(total), own.type), self.addresses[place], index, mask)

            wide.sweep(size, add)

    def _nest(self, top: ir.Value, bottom: ir.Value, sums: Mapping[int, tuple[ir.Value, str]]) -> None:
        builder, nodes = self.builder, self.program.nodes
        *outer, (start, stop) = [(top, bottom), *((I64(0), extent) for extent in self.extents[1:])]
        with ExitStack() as loops:
            indices = [loops.enter_context(counting(builder, *bounds, 1)) for bounds in outer]
            whole = self.wide_lanes.last_whole(start, stop)
            for lanes, first, last in ((self.wide_lanes, start, whole), (self.lanes, whole, stop)):
                wide = Lanes(builder, "float64", lanes.count)
                # A sum along the innermost loop stays in registers until that ends.
                along = [at for at in sums if not _has(nodes[at].shape, self.loops[-1])]
                running = {at: cgutils.alloca_once_value(builder, wide.constant(0)) for at in along}
                with builder.if_then(builder.icmp_signed("<", first, last)):
                    with counting(builder, first, last, lanes.count) as index:
                        mask = None if lanes is self.wide_lanes else lanes.first(builder.sub(last, index))
                        self._body(lanes, [*indices, index], mask, sums, running)
                    for at, total in running.items():
                        self._add(
                            wide.total(builder.load(total)), 1, *sums[at], self._offset(nodes[at].shape, indices), None
                        )

    def _body(
        self,
        lanes: Lanes,
        indices: Sequence[ir.Value],
        mask: Any,
        sums: Mapping[int, tuple[ir.Value, str]],
        running: Mapping[int, ir.Value],
    ) -> None:
        builder, nodes, stage = self.builder, self.program.nodes, self.stage
        vector = self._vectors(lanes, indices, mask)
        for at in sums:
            value = vector(nodes[at].args[0])
            if at in running:
                value = value if mask is None else builder.select(mask, value, lanes.constant(0))
                total = builder.load(running[at])
                builder.store(builder.fadd(total, builder.fpext(value, total.type)), running[at])
            else:
                self._add(value, lanes.count, *sums[at], self._offset(nodes[at].shape, indices), mask)
        offset = self._offset(stage.shape, indices)
        for value, place in [(vector(at), place) for at, place in stage.stores]:  # all loads precede the first store
            lanes.store(value, self.addresses[place], offset, mask, self.tensor.lowered.dtype(place))

    def _add(self, value: ir.Value, count: int, address: ir.Value, precision: str, offset: ir.Value, mask: Any) -> None:
        lanes = Lanes(self.builder, precision, count)
        value = (self.builder.fpext if precision == "float64" else self.builder.fptrunc)(value, lanes.type)
        lanes.store(self.builder.fadd(lanes.load(address, offset, mask), value), address, offset, mask)

    def _vectors(self, lanes: Lanes, indices: Sequence[ir.Value], mask: Any) -> Callable[[int], ir.Value]:
        """Return a function that writes the code for a node's elements at the indices, once."""
        builder, write = self.builder, operations(lanes, self.program.dtype)

        @cache
        def vector(at: int) -> ir.Value:
            op, args, shape, _ = self.program.nodes[at]
            if not shape:  # LLVM moves this out of the loop
                scalar = self.scalars[at]
                return lanes.splat(scalar if op in CONDITIONS else builder.fptrunc(scalar, lanes.element))
            if at not in self.stage.reads and op != "index":
                return write[cheapest(self.program, at)](*map(vector, args))
            offset, runs = self._offset(shape, indices), _has(shape, self.loops[-1])
            if at not in self.stage.reads:
                steps = lanes.of(I32)([I32(lane * runs) for lane in range(lanes.count)])
                return builder.sitofp(builder.add(lanes.splat(builder.trunc(offset, I32)), steps), lanes.type)
            place = self.stage.reads[at]
            address, dtype = self.addresses[place], self.tensor.lowered.dtype(place)
            if not runs:
                return lanes.splat(Lanes(builder, lanes.precision, 1).load(address, offset, None, dtype))
            if self.serial and mask is None:  # the processor cannot see past so long a body to the next loads
                lanes.prefetch(address, builder.add(offset, I64(4 * lanes.count)), dtype)
            return lanes.load(address, offset, mask, dtype)

        return vector

    def _strides(self, shape: Shape) -> list[ir.Value]:
        """How far an array moves with each loop, in elements."""
        strides, inner = [], I64(1)
        for axis, extent in reversed(list(zip(self.loops, self.extents, strict=True))):
            strides.append(inner if _has(shape, axis) else I64(0))
            inner = self.builder.mul(inner, extent) if _has(shape, axis) else inner
        return strides[::-1]

    def _offset(self, shape: Shape, indices: Sequence[ir.Value]) -> ir.Value:
        return reduce(self.builder.add, map(self.builder.mul, indices, self._strides(shape)), I64(0))

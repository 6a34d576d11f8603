"""Compile a program into a kernel: a C function that updates one tensor in place.

    kernel(record, numbers, start, stop, commit)

`record` is the address of a row of int64, laid out as `Field` says, and `numbers` that of the program's numbers
in float64. The kernel updates the elements from `start` to `stop`. It stores the scalar state, such as the step
count, only if `commit` is set, so that several threads can share a tensor. A matrix rule takes its matrix whole.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from schuss.kernels import matrices, stages
from schuss.kernels.arithmetic import TRANSCENDENTAL, cheapest, operations
from schuss.kernels.compiling import machine_function, once
from schuss.kernels.lanes import BYTES, DOUBLE, I64, PADDING, Lanes, counting, pointer
from schuss.kernels.product import Product
from schuss.rules.program import WEIGHT, Program
from schuss.rules.values import CONDITIONS, FLAT, SYMMETRIC, Shape


class Field(IntEnum):
    """The columns of a record. The addresses of the state follow, in the program's order."""

    WEIGHT = 0
    GRADIENT = 1
    SIZE = 2
    ROWS = 3
    COLUMNS = 4
    SCRATCH = 5
    STATE = 6


@once
def kernel_for(program: Program) -> Any:
    """Return the compiled kernel. It has an `address`, and `ctypes` calls it from Python."""
    if stages.plan(program).slots:
        matrices.link(program.precision)
    return machine_function(f"rule_{program.digest}", 5, lambda *args: _Writer(program, *args).write())


class _Writer:
    def __init__(self, program: Program, builder: ir.IRBuilder, args: Sequence[ir.Value]) -> None:
        self.program, self.builder, self.plan = program, builder, stages.plan(program)
        self.record, self.numbers, self.start, self.stop, self.commit = args
        self.lanes = Lanes.filling(builder, program.precision)
        # A series is a long chain in which each operation waits for the last. Several vectors fill the waits.
        self.serial = any(node.shape and node.op in TRANSCENDENTAL for node in program.nodes)
        self.wide_lanes = Lanes.filling(builder, program.precision, 8 if self.serial else 2)
        self.scalar_operations = operations(Lanes(builder, "float64", 1), program.dtype)
        self.scalars: dict[int, ir.Value] = {}
        self.staged: dict[int, ir.Value] = {}
        self.weight, self.gradient = self.field(Field.WEIGHT), self.field(Field.GRADIENT)
        self.state = {name: self.field(Field.STATE + i) for i, name in enumerate(program.state)}
        self.lengths = dict(zip(program.shape, map(self.field, (Field.ROWS, Field.COLUMNS)), strict=False))

    def write(self) -> None:
        program, builder = self.program, self.builder
        slots = [self.field(Field.SCRATCH)]
        for shape in self.plan.slot_shapes:
            padded = builder.and_(builder.add(self.size(shape), I64(PADDING - 1)), I64(-PADDING))
            slots.append(builder.add(slots[-1], builder.mul(padded, I64(BYTES[program.precision]))))
        for at, node in enumerate(program.nodes):
            if at in self.plan.slots:
                self.write_stage(at, slots[self.plan.slots[at]])
            elif not node.shape:
                self.scalars[at] = self.scalar(at)

        counters = {name: at for name, at in program.results.items() if program.state.get(name) == ()}
        targets = [
            (at, self.weight, program.dtype) if name == WEIGHT else (at, self.state[name], "")
            for name, at in program.results.items()
            if name not in counters
        ]
        bounds = (self.start, self.stop) if program.shape == FLAT else (0, self.size(program.shape))
        self.write_pass(targets, *bounds)
        with builder.if_then(builder.icmp_signed("!=", self.commit, I64(0))):
            for name, at in counters.items():
                builder.store(self.scalars[at], pointer(builder, self.state[name], DOUBLE))

    def write_pass(self, targets: list[tuple[int, ir.Value, str]], start: int | ir.Value, stop: ir.Value) -> None:
        """Compute nodes element by element, and store each at an address, as a dtype."""

        def body(lanes: Lanes, index: ir.Value, mask: Any) -> None:
            vector = self.vectors(lanes, index, mask)
            values = [vector(at) for at, _, _ in targets]  # all loads come before the first store
            for value, (_, address, dtype) in zip(values, targets, strict=True):
                lanes.store(value, address, index, mask, dtype)

        self.sweep(start, stop, body)

    def sweep(self, start: int | ir.Value, stop: ir.Value, body: Callable[[Lanes, ir.Value, Any], None]) -> None:
        whole = self.wide_lanes.last_whole(start, stop)
        with counting(self.builder, start, whole, self.wide_lanes.count) as index:
            body(self.wide_lanes, index, None)
        with counting(self.builder, whole, stop, self.lanes.count) as index:
            body(self.lanes, index, self.lanes.first(self.builder.sub(stop, index)))

    def write_stage(self, at: int, target: ir.Value) -> None:
        node, operands = self.program.nodes[at], stages.operands(self.program, at)
        rows, columns = (self.lengths[axis] for axis in node.shape)
        if node.op == "matmul":
            terms = self.lengths[self.program.nodes[operands[1]].shape[0]]
            strides = (terms, I64(1)) if operands == node.args else (I64(1), rows)
            a, b = map(self.address, operands)
            upper = I64(int(node.label == SYMMETRIC))
            product = Product(target, a, *strides, b, columns, rows, columns, terms, upper=upper)
            matrices.write_call(self.lanes, node.op, product)
            if node.label == SYMMETRIC:
                matrices.write_call(self.lanes, "mirror", [target, rows])
        elif node.op == "transpose":
            matrices.write_call(self.lanes, node.op, [target, columns, self.address(operands[0]), columns, rows])
        else:
            self.write_pass([(at, target, "")], 0, self.size(node.shape))
        self.staged[at] = target

    def scalar(self, at: int) -> ir.Value:
        builder, (op, args, _, label) = self.builder, self.program.nodes[at]
        limits = np.finfo(self.program.precision)
        match op:
            case "constant":
                return DOUBLE(label)
            case "largest" | "smallest":
                return DOUBLE(float(limits.max if op == "largest" else limits.tiny))
            case "number":
                return builder.load(pointer(builder, self.numbers, DOUBLE, self.program.numbers.index(label)))
            case "state":
                return builder.load(pointer(builder, self.state[str(label)], DOUBLE))
            case "length":
                return builder.sitofp(self.lengths[str(label)], DOUBLE)
            case "sum":
                return self.total(args[0])
        return self.scalar_operations[op](*(self.scalars[arg] for arg in args))

    def total(self, at: int) -> ir.Value:
        builder, wide = self.builder, Lanes(self.builder, "float64", self.lanes.count)
        sums = cgutils.alloca_once_value(builder, wide.constant(0))

        def body(index: ir.Value, mask: Any) -> None:
            value = builder.fpext(self.vectors(self.lanes, index, mask)(at), wide.type)
            value = value if mask is None else builder.select(mask, value, wide.constant(0))
            builder.store(builder.fadd(builder.load(sums), value), sums)

        self.lanes.sweep(self.size(self.program.nodes[at].shape), body)
        return wide.total(builder.load(sums))

    def vectors(self, lanes: Lanes, index: ir.Value, mask: Any) -> Callable[[int], ir.Value]:
        """Return a function that writes the code for a node's elements at `index`, once."""
        write = operations(lanes, self.program.dtype)

        @cache
        def vector(at: int) -> ir.Value:
            op, args, shape, _ = self.program.nodes[at]
            if not shape:  # LLVM moves this out of the loop
                scalar = self.scalars[at]
                return lanes.splat(scalar if op in CONDITIONS else self.builder.fptrunc(scalar, lanes.element))
            if args and at not in self.staged:
                return write[cheapest(self.program, at)](*map(vector, args))
            dtype = self.program.dtype if op in ("weight", "gradient") and at not in self.staged else ""
            if self.serial and mask is None:  # the processor cannot see past so long a body to the next loads
                lanes.prefetch(self.address(at), self.builder.add(index, I64(4 * lanes.count)), dtype)
            return lanes.load(self.address(at), index, mask, dtype)

        return vector

    def address(self, at: int) -> ir.Value:
        if at in self.staged:
            return self.staged[at]
        node = self.program.nodes[at]
        return {"weight": self.weight, "gradient": self.gradient}.get(node.op) or self.state[str(node.label)]

    def size(self, shape: Shape) -> ir.Value:
        return self.builder.mul(*(self.lengths[axis] for axis in shape))

    def field(self, column: int) -> ir.Value:
        return self.builder.load(pointer(self.builder, self.record, I64, int(column)))

"""Compile a lowered program into a kernel: a C function that runs some of its stages on one tensor.

    kernel(row, scratch, first, last, start, stop)

`row` is the address of the tensor's row of the table. The kernel runs the `entries` from `first` up to `last`. Those
that can be divided among threads cover only the blocks from `start` up to `stop`. The blocks depend on nothing but the
tensor's size, so the number of threads changes no result.
"""

from collections.abc import Mapping, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

from llvmlite import ir

from schuss.compiler.llvm.loops import Loops, Tensor, partial_sums
from schuss.compiler.lowering import Call, Lowered, Pass, Stage, branching
from schuss.compiler.program import DECOMPOSITIONS, MATRIX_ROUTINES, Program
from schuss.compiler.table import Column
from schuss.kernels import decompositions, matrices
from schuss.kernels.compiling import machine_function, once
from schuss.kernels.lanes import BYTES, I64, Lanes, counting
from schuss.kernels.product import Product
from schuss.rules.shapes import size_of
from schuss.rules.values import SYMMETRIC

_ROWS = 64  # of a product or a transpose, in a block at least


class Entry(NamedTuple):
    branch: int
    """-1 for the head, which is the first entry."""
    round: int
    stage: Stage
    program: Program
    finishes: bool = False
    """Whether it completes the entry before it: it adds the blocks' sums, or mirrors a symmetric product."""

    @property
    def is_divisible(self) -> bool:
        if isinstance(self.stage, Pass):
            return bool(self.stage.shape) and not self.finishes
        return self.stage.node.op not in DECOMPOSITIONS and not self.finishes


@cache
def entries(lowered: Lowered) -> list[Entry]:
    found = [Entry(-1, 0, lowered.head, lowered.program)]
    for branch, (program, rounds) in enumerate(lowered.branches):
        for round, stage in ((round, stage) for round, stages in enumerate(rounds) for stage in stages):
            unfinished = (
                stage.sums if isinstance(stage, Pass) else stage.node.label == SYMMETRIC and not lowered.library
            )
            found += [Entry(branch, round, stage, program, bool(second)) for second in range(1 + bool(unfinished))]
    return found


def work_bytes(lowered: Lowered, lengths: Mapping[str, int], blocks: int) -> int:
    """What the most demanding stage needs at `Column.WORK`."""

    def needed(stage: Stage, program: Program) -> int:
        if isinstance(stage, Pass):
            return 8 * blocks * sum(size_of(program.nodes[at].shape, lengths) for at in partial_sums(stage, program))
        if lowered.library or stage.node.op not in DECOMPOSITIONS:
            return 0
        rows, columns = (size_of([axis], lengths) for axis in stage.node.shape)
        return decompositions.work_size(stage.node.op, rows, columns) * BYTES[program.precision]

    return max(needed(entry.stage, entry.program) for entry in entries(lowered))


@once
def kernel_for(lowered: Lowered, head_only: bool = False) -> Any:
    """Return the compiled kernel. It has an `address`."""
    chosen = entries(lowered)[: 1 if head_only else None]
    called = set() if lowered.library else {each.stage.node.op for each in chosen if isinstance(each.stage, Call)}
    if called & MATRIX_ROUTINES:
        matrices.link(lowered.program.precision)
    if called & DECOMPOSITIONS:
        decompositions.link(lowered.program.precision)

    def write(builder: ir.IRBuilder, args: Sequence[ir.Value]) -> None:
        row, scratch, first, last, start, stop = args
        with counting(builder, first, last, 1) as number:
            cases = builder.switch(number, done := builder.append_basic_block("done"))
            for at, entry in enumerate(chosen):
                cases.add_case(I64(at), block := builder.append_basic_block("entry"))
                builder.position_at_end(block)
                _write_entry(Tensor(builder, lowered, entry.program, row, scratch, start, stop), entry)
                builder.branch(done)
            builder.position_at_end(done)

    return machine_function(f"{'head' if head_only else 'rule'}_{lowered.name}", 6, write)


def _write_entry(tensor: Tensor, entry: Entry) -> None:
    builder, lowered, stage = tensor.builder, tensor.lowered, entry.stage
    if isinstance(stage, Call):
        if not lowered.library:
            _write_call(tensor, stage, entry.finishes)
    elif entry.finishes:
        Loops(tensor, stage).add_partial_sums()
    elif stage.shape:
        Loops(tensor, stage).write()
    else:
        scalar, plan = tensor.scalars(stage.reads), branching(lowered.program)
        conditions = [scalar(at) for at in plan.conditions if entry.branch < 0]
        for value, place in [(scalar(at), place) for at, place in stage.stores]:  # all loads precede the first store
            tensor.store_scalar(value, place)
        if conditions:
            choices = [I64(choice) for choice in plan.choices]
            for holds in reversed(conditions):
                choices = [builder.select(holds, yes, no) for no, yes in zip(choices[::2], choices[1::2], strict=True)]
            builder.store(choices[0], tensor.word(Column.BRANCH))


def _write_call(tensor: Tensor, call: Call, finishes: bool) -> None:
    builder, (op, _, shape, label) = tensor.builder, call.node
    lanes, target = Lanes.filling(builder, tensor.program.precision), tensor.address(call.target)
    rows, columns = (tensor.size([axis]) for axis in shape)
    first, *others = (tensor.address(operand.place) for operand in call.operands)

    def advanced(start: ir.Value, *factors: ir.Value) -> ir.Value:
        return builder.add(start, reduce(builder.mul, factors, I64(BYTES[lanes.precision])))

    if finishes:
        matrices.write_call(lanes, "mirror", [target, rows])
    elif op in DECOMPOSITIONS:
        matrices.write_call(lanes, op, [target, first, rows, columns, tensor.work()])
    elif op == "transpose":
        top, bottom = tensor.part(columns, _ROWS, tensor.start, tensor.stop)
        source, height = advanced(first, top, rows), builder.sub(bottom, top)
        matrices.write_call(lanes, op, [advanced(target, top), columns, source, height, rows])
    else:
        top, bottom = tensor.part(rows, _ROWS, tensor.start, tensor.stop)
        terms = tensor.size(call.operands[1].shape[:1])
        strides = (I64(1), rows) if call.operands[0].transposed else (terms, I64(1))
        upper = builder.add(top, I64(1)) if label == SYMMETRIC else I64(0)
        c, a, height = advanced(target, top, columns), advanced(first, top, strides[0]), builder.sub(bottom, top)
        with builder.if_then(builder.icmp_signed("<", top, bottom)):
            product = Product(c, a, *strides, others[0], columns, height, columns, terms, upper=upper)
            matrices.write_call(lanes, op, product)

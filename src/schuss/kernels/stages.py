"""Plan a program's passes over memory.

An elementwise rule is one pass. A matrix rule also needs products, transposes and sums, whose operands and
results lie in scratch memory.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

from schuss.kernels.lanes import padded
from schuss.rules.program import Program
from schuss.rules.values import Shape

WHOLE_MATRIX = ("matmul", "transpose", "sum")


@dataclass(frozen=True)
class Plan:
    stages: tuple[int, ...]
    """The nodes that are computed by a pass of their own, in order, before the pass that gives the results."""
    slots: dict[int, int]
    """Which slot of the scratch memory holds each of them. A sum needs none."""
    slot_shapes: tuple[Shape, ...]

    def scratch_size(self, rows: int, columns: int) -> int:
        """The number of elements of scratch memory, in which each slot starts on a cache line."""
        lengths = {"long": max(rows, columns), "short": min(rows, columns)}
        return sum(padded(prod(lengths[axis] for axis in shape)) for shape in self.slot_shapes)


def operands(program: Program, at: int) -> tuple[int, ...]:
    """The nodes that a node reads. A product reads its left operand untransposed, with the strides swapped."""
    node = program.nodes[at]
    if node.op == "matmul" and program.nodes[node.args[0]].op == "transpose":
        return program.nodes[node.args[0]].args[0], node.args[1]
    return node.args


def in_place(program: Program, at: int) -> bool:
    """Whether a node already lies in memory, in the precision of the arithmetic."""
    op = program.nodes[at].op
    return op == "state" or (op in ("weight", "gradient") and program.dtype == program.precision)


@lru_cache(maxsize=1024)
def plan(program: Program) -> Plan:
    needed, staged = set(program.results.values()), set()
    for at, node in reversed(list(enumerate(program.nodes))):
        if at in needed:
            needed.update(operands(program, at))
            if node.op in WHOLE_MATRIX:
                staged.add(at)
            if node.op in ("matmul", "transpose"):
                staged.update(arg for arg in operands(program, at) if not in_place(program, arg))
    stages = sorted(staged)

    # An elementwise node that is not staged is computed again by each pass that needs it.
    reads: dict[int, set[int]] = {}
    for at in sorted(needed):
        reads[at] = set().union(*({arg} if arg in staged else reads[arg] for arg in operands(program, at)))
    last_read = {read: stage for stage in stages for read in reads[stage]}
    for result in program.results.values():
        last_read.update(dict.fromkeys({result} | reads[result], len(program.nodes)))

    slots: dict[int, int] = {}
    shapes: list[Shape] = []
    for stage in stages:
        if shape := tuple(sorted(program.nodes[stage].shape)):
            taken = {slot for holder, slot in slots.items() if last_read[holder] >= stage}
            free = [slot for slot, its in enumerate(shapes) if its == shape and slot not in taken]
            slots[stage] = free[0] if free else len(shapes)
            shapes += [] if free else [shape]
    return Plan(tuple(stages), slots, tuple(shapes))

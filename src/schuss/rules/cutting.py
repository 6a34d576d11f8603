"""Cut a matrix rule into an elementwise program, the products, and another elementwise program."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from schuss.rules.program import Program, linearise
from schuss.rules.values import FLAT, SCALAR, Shape, Value

CARRIED = "<carried>"
"""The state that holds the products' operand, and then their result."""

_WHOLE_MATRIX = ("matmul", "transpose", "sum", "length")


class Cut(NamedTuple):
    before: Program
    products: Program
    after: Program


@cache
def cut(program: Program) -> Cut | None:
    """Return None unless all the products lie between one `ops.coarse` and one result that meets the weights."""
    entries = [at for at, node in enumerate(program.nodes) if node.op == "coarse"]
    if len(entries) != 1:
        return None
    inside, outside = set(entries), set[int]()
    for at, node in enumerate(program.nodes):
        if at not in inside and (outside.intersection(node.args) or (node.shape and not node.args)):
            outside.add(at)
        elif inside.intersection(node.args):
            inside.add(at)
    exits = inside & {*program.results.values(), *(arg for at in outside for arg in program.nodes[at].args)}
    if len(exits) != 1 or program.nodes[last := min(exits)].shape != program.shape:
        return None
    operand = program.nodes[entries[0]].args[0]
    parts = Cut(
        _part(program, {CARRIED: operand}, None, FLAT),
        _part(program, {CARRIED: last}, operand, program.shape),
        _part(program, program.results, last, FLAT),
    )
    elementwise = not any(node.op in _WHOLE_MATRIX for part in (parts.before, parts.after) for node in part.nodes)
    return parts if elementwise else None


def _part(program: Program, results: Mapping[str, int], carried: int | None, shape: Shape) -> Program:
    """The program of some results, in which one node is read from the carried state."""

    def seen(its: Shape) -> Shape:
        return its if its == SCALAR or shape != FLAT else FLAT

    values: list[Value] = []
    for at, (op, args, its, label) in enumerate(program.nodes):
        computed = Value(op, tuple(values[arg] for arg in args), seen(its), label)
        values.append(Value("state", (), shape, CARRIED) if at == carried else computed)
    nodes, positions = linearise({name: values[at] for name, at in results.items()})
    state = {name: seen(its) for name, its in program.state.items()} | {CARRIED: shape}
    return replace(program, nodes=nodes, results=positions, shape=shape, state=state)

"""An elementwise program as a Triton kernel, which updates many tensors in one launch.

    kernel(table, owners)

Each block of elements finds its tensor's row of the table in `owners`. A row holds int64: the columns of `Column`,
the addresses of the state's arrays, and then the bits of the step's scalars in float64. So neither a new shape nor a
new learning rate compiles anything. A tensor whose gradient has no positive address is left as it is.
"""

import linecache
from dataclasses import replace
from enum import IntEnum
from functools import cache
from typing import Any

from schuss.rules.program import WEIGHT, Node, Program
from schuss.rules.values import CONDITIONS, SCALAR

BLOCK = 512
"""Elements."""


class Column(IntEnum):
    FIRST_BLOCK = 0
    SIZE = 1
    WEIGHT = 2
    GRADIENT = 3
    STATE = 4


_OPERATIONS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "abs": "tl.abs({0})",
    "maximum": "tl.where(({0} > {1}) | ({0} != {0}), {0}, {1})",
    "minimum": "tl.where(({0} < {1}) | ({0} != {0}), {0}, {1})",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "logical_and": "{0} & {1}",
    "logical_or": "{0} | {1}",
    "logical_not": "{0} == 0",
    "where": "tl.where({0}, {1}, {2})",
    "coarse": "{0}",
    "narrow": "{0}.to(tl.{dtype}).to(tl.{precision})",
    "power": "libdevice.pow({0}, {1})",
    **{name: f"libdevice.{name}({{0}})" for name in ("sqrt", "exp", "expm1", "log", "log1p")},
}


def arrays(program: Program) -> list[str]:
    """The state that has a value for each weight."""
    return [name for name, shape in program.state.items() if shape]


@cache
def scalars(program: Program) -> dict[str, int]:
    """The nodes of the scalars that meet arrays, in the order of a row."""
    used = {arg for node in program.nodes if node.shape for arg in node.args}
    used |= {at for name, at in program.results.items() if name in arrays(program)}
    return {f"<scalar {at}>": at for at in sorted(used) if not program.nodes[at].shape}


@cache
def host_program(program: Program) -> Program:
    """The part of a step that stays on the CPU: it advances the counters, and gives `scalars` as further state."""
    nodes = [*program.nodes, *(Node("constant", (), SCALAR, value) for value in (1.0, 0.0))]
    results = {name: at for name, at in program.results.items() if program.state.get(name) == SCALAR}
    for name, at in scalars(program).items():
        if nodes[at].op in CONDITIONS:
            nodes.append(Node("where", (at, len(program.nodes), len(program.nodes) + 1), SCALAR, ""))
        results[name] = len(nodes) - 1 if nodes[at].op in CONDITIONS else at
    state = {name: SCALAR for name, shape in program.state.items() if not shape}
    return replace(program, nodes=tuple(nodes), results=results, state=state | dict.fromkeys(scalars(program), SCALAR))


def width(program: Program) -> int:
    return Column.STATE + len(arrays(program)) + len(scalars(program))


@cache
def gpu_kernel_for(program: Program) -> Any:
    import triton
    from triton.language.extra import libdevice

    # Triton compiles a function from its source, which it asks `inspect` for.
    source, file = _source(program), f"<schuss rule {program.digest}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names = {"tl": triton.language, "libdevice": libdevice, "__name__": __name__}
    exec(compile(source, file, "exec"), names)
    return triton.jit(names["step"], do_not_specialize_on_alignment=["table"])


def _source(program: Program) -> str:
    """No text of the user's enters it: nodes and state go by their positions."""
    dtypes = {"dtype": program.dtype, "precision": program.precision}
    homes: dict[str, tuple[int, str]] = {WEIGHT: (Column.WEIGHT, program.dtype)}
    homes |= {name: (Column.STATE + i, program.precision) for i, name in enumerate(arrays(program))}
    inputs = {at: i for i, at in enumerate(scalars(program).values(), Column.STATE + len(arrays(program)))}

    def pointer(column: int, dtype: str) -> str:
        return f"tl.load(row + {column:d}).to(tl.pointer_type(tl.{dtype})) + start + lanes"

    def value(at: int, node: Node) -> str:
        if at in inputs:
            number = f"tl.load(row + {inputs[at]}).to(tl.float64, bitcast=True)"
            return f"{number} != 0" if node.op in CONDITIONS else f"{number}.to(tl.{program.precision})"
        if node.args:
            return _OPERATIONS[node.op].format(*(f"v{arg}" for arg in node.args), **dtypes)
        home = {"gradient": (Column.GRADIENT, program.dtype), "weight": homes[WEIGHT]}.get(node.op)
        return f"tl.load({pointer(*home or homes[str(node.label)])}, inside, 1.0).to(tl.{program.precision})"

    lines = [
        "block = tl.program_id(0)",
        f"row = table + tl.load(owners + block).to(tl.int64) * {width(program)}",
        f"start = (block - tl.load(row + {Column.FIRST_BLOCK:d})) * {BLOCK}",
        f"lanes = tl.arange(0, {BLOCK})",
        f"left = tl.minimum(tl.load(row + {Column.SIZE:d}) - start, {BLOCK}).to(tl.int32)",
        f"inside = lanes < tl.where(tl.load(row + {Column.GRADIENT:d}) > 0, left, 0)",
        *(f"v{at} = {value(at, node)}" for at, node in enumerate(program.nodes) if node.shape or at in inputs),
        # All addresses are read before the first store, which the compiler must assume may change them.
        *(f"p{column:d} = {pointer(column, dtype)}" for column, dtype in homes.values()),
        *(
            f"tl.store(p{column:d}, v{program.results[name]}.to(tl.{dtype}), inside)"
            for name, (column, dtype) in homes.items()
            if name in program.results
        ),
    ]
    return "def step(table, owners):\n" + "".join(f"    {line}\n" for line in lines)

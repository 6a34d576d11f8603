"""A pass as a Triton kernel, which covers many tensors in one launch.

    kernel(table, owners, width, branch)

`owners` has two int32 for each block of elements: its tensor's row of the table, and its number within the tensor.
A row that has no gradient, or takes another branch, is left as it is. Sums are added atomically, in float64, to cells
that arrive as 0 with each step's table.
"""

import linecache
from functools import cache
from hashlib import sha256
from typing import Any

from schuss.compiler.backend import ABSENT
from schuss.compiler.lowering import Lowered, Pass, Place
from schuss.compiler.program import Program
from schuss.compiler.table import Column, columns
from schuss.rules.shapes import ONE, Shape, factors
from schuss.rules.values import CONDITIONS

BLOCK = 512
"""Elements."""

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
    "repeat": "{0}",
    "narrow": "{0}.to(tl.{dtype}).to(tl.{precision})",
    "power": "libdevice.pow({0}, {1})",
    **{name: f"libdevice.{name}({{0}})" for name in ("sqrt", "exp", "expm1", "log", "log1p")},
}


@cache
def kernel_of(source: str) -> Any:
    import triton
    from triton.language.extra import libdevice

    # Triton compiles a function from its source, which it asks `inspect` for.
    file = f"<schuss pass {sha256(source.encode()).hexdigest()[:20]}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names = {"tl": triton.language, "libdevice": libdevice, "__name__": __name__}
    exec(compile(source, file, "exec"), names)
    return triton.jit(names["step"], do_not_specialize=["width", "branch"])


def source_of(lowered: Lowered, program: Program, stage: Pass) -> str:
    """No text of the user's enters it: nodes and state go by their positions. Passes that are alike share it."""
    precision = program.precision if stage.shape else "float64"
    names = {at: f"v{i}" for i, at in enumerate([*sorted(stage.reads), *stage.computed(program)])}

    def word(column: int) -> str:
        return f"tl.load(row + {column:d})"

    def size(axes: Shape) -> str:
        return f"({' * '.join(word(columns(lowered)[name]) for name in factors(axes)) or 1})"

    def offset(shape: Shape) -> str:
        if shape == stage.shape:
            return "start + lanes"
        return " + ".join(
            f"(start + lanes) // {size(stage.shape[at + 1 :])} % {size((axis,))} * {size(shape[at + 1 :])}"
            for at, axis in enumerate(shape)
            if axis != ONE
        )

    def pointer(place: Place, shape: Shape) -> str:
        kind = f"tl.pointer_type(tl.{lowered.dtype(place) if shape else 'float64'})"
        if place.kind in ("share", "total"):
            return f"{word(Column.TOTALS)}.to({kind}) + {place.key:d}"
        if place.kind == "cell":
            return f"(row + {columns(lowered)[place]}).to({kind})"
        start = word(columns(lowered)[place]) + f" + {word(Column.SCRATCH)}" * (place.kind == "buffer")
        return f"({start}).to({kind})" + (f" + ({offset(shape)})" if shape else "")

    def value(at: int) -> str:
        op, args, shape, _ = program.nodes[at]
        if at in stage.reads:
            read = f"tl.load({pointer(stage.reads[at], shape)}{', inside, 1.0' * bool(shape)})"
            return f"{read} != 0" if op in CONDITIONS else f"{read}.to(tl.{precision})"
        if op == "index":
            return f"({offset(shape)}).to(tl.{precision})"
        if op == "sum":
            return f"tl.sum(tl.where(inside, {names[args[0]]}, 0.0), 0)"
        return _OPERATIONS[op].format(*map(names.get, args), dtype=program.dtype, precision=precision)

    def store(i: int, at: int, place: Place) -> str:
        if place.kind == "share" or i >= len(stage.stores):
            return f'tl.atomic_add(p{i}, {names[at]}.to(tl.float64), active, sem="relaxed")'
        dtype, mask = (lowered.dtype(place), "inside") if stage.shape else ("float64", "active")
        return f"tl.store(p{i}, {names[at]}.to(tl.{dtype}), {mask})"

    written = [
        *((at, place, stage.shape) for at, place in stage.stores),
        *((at, place, ()) for at, place in stage.sums),
    ]
    elements = [
        f"start = tl.load(owners + 2 * block + 1).to(tl.int64) * {BLOCK}",
        f"lanes = tl.arange(0, {BLOCK})",
        f"inside = lanes < tl.where(active, tl.minimum({size(stage.shape)} - start, {BLOCK}).to(tl.int32), 0)",
    ]
    lines = [
        "block = tl.program_id(0)",
        "row = table + tl.load(owners + 2 * block).to(tl.int64) * width",
        f"active = ({word(Column.GRADIENT)} != {ABSENT}) & ({word(Column.BRANCH)} == branch)",
        *elements * bool(stage.shape),
        *(f"{name} = {value(at)}" for at, name in names.items()),
        # All addresses are read before the first store, which the compiler must assume may change them.
        *(f"p{i} = {pointer(place, shape)}" for i, (_, place, shape) in enumerate(written)),
        *(store(i, at, place) for i, (at, place, _) in enumerate(written)),
    ]
    return "def step(table, owners, width, branch):\n" + "".join(f"    {line}\n" for line in lines)

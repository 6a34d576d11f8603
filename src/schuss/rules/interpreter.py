"""Run a program on the arrays of any library that has NumPy's function names."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from schuss.rules.program import WEIGHT, Node, Program

Functions = Callable[[Node], Callable[..., Any]]
"""Gives the function that carries out a node."""

_HOST = (float, int)


def namespace_functions(namespace: Any, **own: Callable[..., Any]) -> Functions:
    """The functions of a module like NumPy, and `own` for the operations that it lacks."""
    own = {"coarse": lambda x: x, **own}
    return lambda node: own.get(node.op) or getattr(namespace, node.op)


numpy_functions = namespace_functions(np)


def leaves(
    program: Program,
    numbers: Mapping[str, Any],
    weight: Any,
    gradient: Any = None,
    state: Mapping[str, Any] | None = None,
) -> dict[int, Any]:
    """Return the values of the nodes that have no arguments, by position."""
    limits = np.finfo(program.precision)
    sources: dict[str, Callable[[Any], Any]] = {
        "constant": lambda value: value,
        "largest": lambda _: float(limits.max),
        "smallest": lambda _: float(limits.tiny),
        "number": lambda name: numbers[name],
        "length": lambda axis: float(weight.shape[program.shape.index(axis)]),
        "weight": lambda _: weight,
        "gradient": lambda _: gradient,
        "state": lambda name: (state or {})[name],
    }
    return {at: sources[node.op](node.label) for at, node in enumerate(program.nodes) if not node.args}


def compute(program: Program, known: Mapping[int, Any], wanted: Iterable[int], functions: Functions) -> list[Any]:
    """Return the wanted nodes' values. Intermediate arrays are dropped after their last use."""
    wanted = list(wanted)
    last_use = dict.fromkeys(wanted, len(program.nodes))
    for at in reversed(range(len(program.nodes))):
        if at in last_use and at not in known:
            for arg in program.nodes[at].args:
                last_use.setdefault(arg, at)
    values = dict(known)
    for at in sorted(last_use.keys() - known.keys()):
        node = program.nodes[at]
        args = [values[arg] for arg in node.args]
        if all(isinstance(arg, _HOST) for arg in args):  # whatever the library, these stay in float64
            with np.errstate(all="ignore"):
                values[at] = numpy_functions(node)(*args).item()
        else:
            values[at] = functions(node)(*args)
        for arg in node.args:
            if last_use[arg] == at:
                values.pop(arg, None)
    return [values[at] for at in wanted]


def run(
    program: Program, known: Mapping[int, Any], functions: Functions = numpy_functions
) -> tuple[Any, dict[str, Any]]:
    """Return the new weights (None if the program gives none) and the new state."""
    results = dict(zip(program.results, compute(program, known, program.results.values(), functions), strict=True))
    return results.pop(WEIGHT, None), results

"""A program as plain tensor code, which runs on every device and on tensor subclasses such as DTensor."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from schuss.kernels.lanes import has_bfloat16_products
from schuss.optim.products import product, with_addmm
from schuss.rules import interpreter
from schuss.rules.program import WEIGHT, Program
from schuss.rules.values import FLAT

_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "power": operator.pow,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "transpose": lambda x: x.mT,
    "sum": lambda x: x.sum((-2, -1), keepdim=x.ndim > 2),
}


@cache
def tensor_functions(dtype: str, precision: str, coarse: bool = False) -> interpreter.Functions:
    stored, working = getattr(torch, dtype), getattr(torch, precision)

    def where(condition: Any, yes: Any, no: Any) -> Any:
        if isinstance(condition, bool):
            like = no if isinstance(yes, float) else yes
            condition = torch.full_like(like, condition, dtype=torch.bool)
        if isinstance(yes, float) and isinstance(no, float):  # two numbers would give the default dtype
            yes = torch.full_like(condition, yes, dtype=working)
        return torch.where(condition, yes, no)

    functions = interpreter.namespace_functions(
        torch,
        **_OPERATORS,
        maximum=partial(_extreme, torch.maximum, "min"),
        minimum=partial(_extreme, torch.minimum, "max"),
        where=where,
        narrow=lambda x: x.to(stored).to(working),
        coarse=lambda x: x.bfloat16() if coarse else x,
    )
    return lambda node: partial(product, node) if node.op in ("matmul", "addmm") else functions(node)


def _extreme(of_tensors: Callable[..., Any], bound: str, a: Any, b: Any) -> Any:
    a, b = (b, a) if isinstance(a, float) else (a, b)
    if not isinstance(b, float) and not hasattr(a, "placements"):
        return of_tensors(a, b)
    if not isinstance(b, float):  # PyTorch 2.6's DTensor has no maximum or minimum
        return torch.where((a < b if bound == "min" else a > b) | b.isnan(), b, a)
    overflows = isinstance(a, Tensor) and abs(b) > torch.finfo(a.dtype).max  # which clamping refuses
    return a.clamp(**{bound: b * math.inf if overflows else b})


def results(
    program: Program,
    numbers: Mapping[str, float],
    weight: Tensor,
    gradient: Tensor | None = None,
    state: Mapping[str, Tensor] | None = None,
    stacked: bool = False,
) -> dict[str, Any]:
    """Compute a program's results, and change nothing. With `stacked`, the state holds several weights' matrices."""
    program, working = with_addmm(program), getattr(torch, program.precision)

    def operand(tensor: Tensor) -> Tensor:
        return tensor.to(working) if program.shape == FLAT or stacked else tensor.to(working).flatten(1)

    values = {name: operand(value) if program.state[name] else value.item() for name, value in (state or {}).items()}
    leaves = interpreter.leaves(
        program, numbers, operand(weight), None if gradient is None else operand(gradient), values
    )
    coarse = working == torch.float32 and (weight.is_cuda or (weight.is_cpu and has_bfloat16_products()))
    found = interpreter.compute(
        program, leaves, program.results.values(), tensor_functions(program.dtype, program.precision, coarse)
    )
    return dict(zip(program.results, found, strict=True))


def update(
    program: Program, numbers: Mapping[str, float], weight: Tensor, gradient: Tensor | None, state: Mapping[str, Tensor]
) -> None:
    """Run a program, and store its results in the weight and the state."""
    new = results(program, numbers, weight, gradient, state)
    for name in aliased_results(program):
        new[name] = new[name].clone()
    for name, value in new.items():
        assign(weight if name == WEIGHT else state[name], value)


def aliased_results(program: Program) -> list[str]:
    """The results that are an input itself, as in `state["last"] = w`, and would be overwritten before their turn."""
    views = ("weight", "state", "coarse", "transpose")
    return [name for name, at in program.results.items() if program.nodes[at].shape and program.nodes[at].op in views]


def assign(target: Tensor, value: Any) -> None:
    if isinstance(value, Tensor):
        target.copy_(value.reshape(target.shape) if value.ndim and value.ndim != target.ndim else value)
    else:
        target.fill_(value)

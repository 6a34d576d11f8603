"""How a rule sees the weights of Keras and Flax, which keep a kernel as [..., inputs, outputs]."""

import re
from dataclasses import dataclass
from math import prod
from typing import Literal

from schuss.compiler.tracing import seen_as
from schuss.errors import InputError
from schuss.rules.rule import Rule

Route = bool | Literal["grouped", "stacked", "outputs_first"]
"""False for what is no hidden matrix, and True for one whose last axis is its outputs.

If "grouped", the last two axes are. If "stacked", the first axis counts matrices. "outputs_first" is PyTorch's order.
"""

_ROUTES = (True, False, "grouped", "stacked", "outputs_first")
_NO_MATRIX = re.compile(r"emb|pos(?!t)|token|cls|bias|table|latents|queries|prompt|codebook|gamma|beta|alpha|scale")
_PER_HEAD = ("query", "key", "value", "gate")


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    """Of the weights as they lie."""
    sizes: tuple[int, ...]
    """As the rule sees them."""
    stack: tuple[int, ...]
    """The axis, if any, that counts matrices which are updated apart."""
    transposed: bool


def layout_of(rule: Rule, shape: tuple[int, ...], route: Route) -> Layout:
    if route not in _ROUTES:
        raise InputError(f"a route is one of {', '.join(map(repr, _ROUTES))}, not {route!r}")
    stack = shape[:1] if route == "stacked" and len(shape) > 2 else ()
    own = shape[len(stack) :]
    if transposed := route not in (False, "outputs_first") and len(own) > 1:
        outputs = 2 if route == "grouped" and len(own) > 2 else 1
        own = (prod(own[-outputs:]), prod(own[:-outputs]))
    return Layout(shape, seen_as(rule, own, bool(route)), stack, transposed)


def usual_route(path: str, shape: tuple[int, ...]) -> Route:
    """Judge a weight by its name and its layer's, which end a path such as "attention/query/kernel"."""
    layer, name = f"/{path}".lower().split("/")[-2:]
    if "kernel" not in name:
        return sum(length > 1 for length in shape) > 1 and not _NO_MATRIX.search(name) and "emb" not in layer
    is_per_channel = "depthwise" in layer + name and "pointwise" not in name
    return (
        "grouped" if len(shape) > 2 and (is_per_channel or (layer in _PER_HEAD and len(shape) == 3)) else len(shape) > 1
    )

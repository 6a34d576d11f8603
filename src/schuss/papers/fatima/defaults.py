"""Her seven optimizers as Keras has them. Its defaults, and its places for eps, are not PyTorch's."""

from typing import Any

from schuss.rules import adam, ops
from schuss.rules.catalogue import find
from schuss.rules.definition import define
from schuss.rules.histories import History, Square
from schuss.rules.rule import Rule
from schuss.rules.state import State
from schuss.rules.values import Value

_EPS = 1e-7


def _rmsprop(
    w: Value, g: Value, state: State, history: History, *, lr: float = 1e-3, rho: float = 0.9, eps: float = _EPS
) -> Value:
    """eps is inside the root."""
    v = state["square_avg"] = history.add(state["square_avg"], g, rho, 1 - rho)
    return w - lr * (g / history.padded_size(v, eps))


def _adamax(
    w: Value, g: Value, state: State, *, lr: float = 1e-3, betas: adam.Betas = (0.9, 0.999), eps: float = _EPS
) -> Value:
    """eps is outside the maximum."""
    u = state["exp_inf"] = ops.maximum(betas[1] * state["exp_inf"], abs(g))
    return w - lr * (adam.numerator(g, state, betas[0], "exact") / (u + eps))


KERAS: dict[str, tuple[Rule, dict[str, Any]]] = {
    "sgd": (find("sgd"), {"lr": 1e-2}),
    "rmsprop": (define(_rmsprop, "rmsprop", "RMSprop", history=Square), {"lr": 1e-3}),
    # An eps inside the root is the same as a larger start.
    "adagrad": (find("adagrad"), {"lr": 1e-3, "initial_accumulator_value": 0.1 + _EPS, "eps": 0.0}),
    "adadelta": (find("adadelta"), {"lr": 1e-3, "rho": 0.95, "eps": _EPS}),
    "adam": (find("adam"), {"lr": 1e-3, "eps": _EPS, "bias_correction": "sqrt"}),
    "adamax": (define(_adamax, "adamax", "Adamax"), {"lr": 1e-3}),
    "nadam": (find("nadam"), {"lr": 1e-3, "eps": _EPS, "momentum_decay": 1.0}),
}

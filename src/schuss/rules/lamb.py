"""LAMB (You et al. 2020): Adam's direction, at a length in proportion to each tensor's norm."""

from schuss.rules import ops
from schuss.rules.adam import Betas, denominator, numerator
from schuss.rules.histories import History
from schuss.rules.settings import NonNegative
from schuss.rules.state import State
from schuss.rules.values import Value


def lamb(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 1e-3,
    betas: Betas = (0.9, 0.999),
    eps: NonNegative = 1e-6,
    weight_decay: NonNegative = 0.0,
) -> Value:
    """The decay is part of the direction. A tensor of zeros takes Adam's step."""
    u = numerator(g, state, betas[0], "exact") / denominator(g, state, history, betas[1], eps) + weight_decay * w
    trust = ops.where((ops.norm(w) == 0) | (ops.norm(u) == 0), 1.0, ops.norm(w) / ops.norm(u))
    return w - lr * trust * u

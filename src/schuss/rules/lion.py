"""Lion (Chen et al. 2023)."""

from schuss.rules import ops
from schuss.rules.adam import Betas
from schuss.rules.settings import NonNegative
from schuss.rules.state import State
from schuss.rules.values import Value


def lion(w: Value, g: Value, state: State, *, lr: NonNegative = 1e-4, betas: Betas = (0.9, 0.99)) -> Value:
    direction = ops.sign(ops.lerp(g, state["exp_avg"], betas[0])) + 0 * g  # the sign would hide an infinity
    state["exp_avg"] = ops.lerp(g, state["exp_avg"], betas[1])
    return w - lr * direction

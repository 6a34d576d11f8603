"""MARS (Yuan et al. 2024): Adam on a gradient whose variance is reduced by its change since the last step."""

from schuss.rules import ops
from schuss.rules.adam import Betas, adam
from schuss.rules.histories import History
from schuss.rules.settings import NonNegative
from schuss.rules.state import State
from schuss.rules.values import Value


def mars(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 3e-3,
    betas: Betas = (0.95, 0.99),
    eps: NonNegative = 1e-8,
    gamma: NonNegative = 0.025,
    optimize_1d: bool = False,
    betas_1d: Betas = (0.9, 0.95),
) -> Value:
    """The approximate MARS-AdamW, which compares with the last batch's gradient and so needs no second one."""
    if len(w.shape) != 2 and not optimize_1d:
        return adam(w, g, state, history, lr=lr, betas=betas_1d, eps=eps)
    c = g + gamma * betas[0] / (1 - betas[0]) * (g - state["last_grad"])
    state["last_grad"] = g
    return adam(w, c / ops.maximum(ops.norm(c), 1.0), state, history, lr=lr, betas=betas, eps=eps)

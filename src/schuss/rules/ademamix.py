"""AdEMAMix (Pagliardini, Ablin and Grangier 2024)."""

from schuss.rules import ops
from schuss.rules.adam import denominator, numerator
from schuss.rules.histories import History
from schuss.rules.settings import Decay, NonNegative
from schuss.rules.state import State
from schuss.rules.values import Value


def ademamix(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 1e-3,
    betas: tuple[Decay, Decay, Decay] = (0.9, 0.999, 0.9999),
    alpha: NonNegative = 5.0,
    eps: NonNegative = 1e-8,
) -> Value:
    """Of the two averages of the gradient only the fast one is bias-corrected, as in Optax."""
    fast = numerator(g, state, betas[0], "exact")
    slow = state["exp_avg_slow"] = ops.lerp(g, state["exp_avg_slow"], betas[2])
    return w - lr * ((fast + alpha * slow) / denominator(g, state, history, betas[1], eps))

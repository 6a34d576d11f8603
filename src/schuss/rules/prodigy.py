"""Prodigy (Mishchenko and Defazio 2024): Adam whose rate is d, a growing estimate of the distance to the solution."""

from typing import Annotated

from schuss.rules import ops
from schuss.rules.adam import Betas
from schuss.rules.histories import History
from schuss.rules.settings import Decay, Limit, NonNegative, Positive
from schuss.rules.state import State
from schuss.rules.values import Value


def prodigy(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 1.0,
    betas: Betas = (0.9, 0.999),
    beta3: Decay | None = None,
    eps: NonNegative = 1e-8,
    weight_decay: NonNegative = 0.0,
    decouple: bool = True,
    use_bias_correction: bool = False,
    safeguard_warmup: bool = False,
    d0: Positive = 1e-6,
    d_coef: Positive = 1.0,
    growth_rate: Annotated[float, Limit("at least 1", lambda x: x >= 1)] | None = None,
) -> Value:
    """As in the authors' package, both sums are kept over d0, so that float32 does not underflow."""
    d, t = state.declare("d", d0, shared=True), state.step
    rate = d * lr * (ops.sqrt(1 - betas[1] ** t) / (1 - betas[0] ** t) if use_bias_correction else 1.0)
    if not decouple:
        g = g + weight_decay * w
    m = state["exp_avg"] = ops.lerp(d * g, state["exp_avg"], betas[0])
    v = state["exp_avg_sq"] = history.add(state["exp_avg_sq"], d * g, betas[1], 1 - betas[1])

    keep = ops.sqrt(betas[1]) if beta3 is None else beta3
    progress = ops.sum(d / d0 * rate * ops.sum(g * (state.declare("p0", w) - w)), "model")
    r = state["d_numerator"] = keep * state.declare("d_numerator", shared=True) + progress
    s = state["s"] = keep * state["s"] + d / d0 * (d if safeguard_warmup else rate) * g
    size = ops.sum(abs(s), "model")
    estimate = ops.where(size == 0, 0.0, d_coef * r / size)
    if growth_rate is None:
        state["d"] = ops.maximum(d, estimate)
    else:  # d leaves d0 at any pace
        highest = state["d_max"] = ops.maximum(state.declare("d_max", d0, shared=True), estimate)
        state["d"] = ops.where(d == d0, highest, ops.minimum(highest, d * growth_rate))

    step = rate * (m / history.size(v, state["d"] * eps))
    return (w * (1 - rate * weight_decay) if decouple else w) - step

"""Rules that train one set of weights and evaluate an average."""

from typing import Annotated

from schuss.rules import ops
from schuss.rules.adam import Betas, BiasCorrection, adam, denominator
from schuss.rules.histories import History
from schuss.rules.modifiers import averaged
from schuss.rules.settings import Decay, Limit, NonNegative
from schuss.rules.state import State
from schuss.rules.values import Value

Interpolation = Annotated[float, Limit("above 0 and below 1", lambda x: 0 < x < 1)]


def adam_ema(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 1e-3,
    betas: Betas = (0.9, 0.999),
    eps: NonNegative = 1e-8,
    ema_decay: Decay = 0.99,
    amsgrad: bool = False,
    bias_correction: BiasCorrection = "exact",
) -> Value:
    """Adam, keeping an exponential average of its weights in which the initial weights have no part."""
    w = adam(w, g, state, history, lr=lr, betas=betas, eps=eps, amsgrad=amsgrad, bias_correction=bias_correction)
    return averaged(w, state, ema_decay)


def schedule_free(
    y: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 2.5e-3,
    betas: tuple[Interpolation, Decay] = (0.9, 0.999),
    eps: NonNegative = 1e-8,
    weight_decay: NonNegative = 0.0,
    warmup_steps: NonNegative = 0,
    r: float = 0.0,
    weight_lr_power: NonNegative = 2.0,
) -> Value:
    """Defazio et al. 2024: z takes the steps, x averages z, and gradients are taken at y, between the two."""
    rate = lr * ops.minimum(state.step / warmup_steps, 1.0)
    highest = state["lr_max"] = ops.maximum(state.declare("lr_max", scalar=True), rate)
    weight = state.step**r * highest**weight_lr_power
    total = state["weight_sum"] = state.declare("weight_sum", scalar=True) + weight
    share = ops.where(total > 0, weight / total, 0.0)

    move = rate * (g / denominator(g, state, history, betas[1], eps) + weight_decay * y)
    z = state.declare("z", y)
    state["z"] = z - move
    return y + share * (z - y) - (1 - betas[0] * (1 - share)) * move


def schedule_free_weights(y: Value, state: State, *, betas: Betas = (0.9, 0.999)) -> Value:
    """x, from y = β1·x + (1 − β1)·z."""
    return y + (1 - 1 / betas[0]) * (state["z"] - y)

"""Adam and its relatives, for any history (Elderman 2019, section 2.2.2)."""

from typing import Literal

from schuss.rules import ops
from schuss.rules.histories import History, Square
from schuss.rules.settings import Decay, NonNegative
from schuss.rules.state import State
from schuss.rules.values import Operand, Value

Betas = tuple[Decay, Decay]
BiasCorrection = Literal["exact", "sqrt", "constant", "none"]


class Pooled(Square):
    """The classic history, for rules that add up a whole tensor's squares. It clips at 1e12 in float32."""

    def ceiling(self) -> Value:
        return super().ceiling() * 2**-23


def adam(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 1e-3,
    betas: Betas = (0.9, 0.999),
    eps: NonNegative = 1e-8,
    amsgrad: bool = False,
    bias_correction: BiasCorrection = "exact",
) -> Value:
    """Eq. 2.26 to 2.30, and 2.45 to 2.48."""
    m = numerator(g, state, betas[0], bias_correction)
    return w - lr * (m / denominator(g, state, history, betas[1], eps, bias_correction, amsgrad))


def nadam(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 2e-3,
    betas: Betas = (0.9, 0.999),
    eps: NonNegative = 1e-8,
    momentum_decay: NonNegative | None = 4e-3,
    amsgrad: bool = False,
    bias_correction: BiasCorrection = "exact",
) -> Value:
    """Eq. 2.35 to 2.39 when momentum_decay is None, else with Dozat's schedule for the momentum."""
    if momentum_decay is None:
        m = numerator(g, state, betas[0], bias_correction, nesterov=True)
    else:
        m = _scheduled_numerator(g, state, betas[0], bias_correction, momentum_decay)
    return w - lr * (m / denominator(g, state, history, betas[1], eps, bias_correction, amsgrad))


def adamax(
    w: Value,
    g: Value,
    state: State,
    *,
    lr: NonNegative = 2e-3,
    betas: Betas = (0.9, 0.999),
    eps: NonNegative = 1e-8,
    nesterov: bool = False,
    bias_correction: BiasCorrection = "exact",
) -> Value:
    """Eq. 2.31 to 2.34, with eps added to |g| so that a zero gradient gives a zero step."""
    m = numerator(g, state, betas[0], bias_correction, nesterov)
    u = state["exp_inf"] = ops.maximum(betas[1] * state["exp_inf"], abs(g) + eps)
    return w - lr * (m / u)


def radam(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 1e-3,
    betas: Betas = (0.9, 0.999),
    eps: NonNegative = 1e-8,
) -> Value:
    """Adam, slowed while v rests on few gradients, and momentum alone until ρ passes 5 (Liu et al. 2020)."""
    m = numerator(g, state, betas[0], "exact")
    size = denominator(g, state, history, betas[1], eps, "sqrt")
    t, limit = state.step, 2 / (1 - betas[1]) - 1
    rho = limit - 2 * t * betas[1] ** t / (1 - betas[1] ** t)
    rectifier = ops.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
    return w - lr * ops.where(rho > 5, rectifier * (m / size), m)


def numerator(g: Value, state: State, beta: float, correction: BiasCorrection, nesterov: bool = False) -> Value:
    """The corrected average of the gradients; with `nesterov`, one step ahead (eq. 2.35)."""
    m = state["exp_avg"] = ops.lerp(g, state["exp_avg"], beta)
    return (ops.lerp(g, m, beta) if nesterov else m) / _divisor(correction, beta, beta**state.step)


def denominator(
    g: Value,
    state: State,
    history: History,
    beta: float,
    eps: float,
    correction: BiasCorrection = "exact",
    amsgrad: bool = False,
) -> Value:
    """The corrected size of past gradients; with `amsgrad`, the largest so far."""
    v = state["exp_avg_sq"] = history.add(state["exp_avg_sq"], g, beta, 1 - beta)
    if amsgrad:
        v = state["max_exp_avg_sq"] = ops.maximum(state["max_exp_avg_sq"], v)
    divisor = _divisor(correction, beta, beta**state.step)
    if correction == "sqrt":
        return history.size(v, eps) / ops.sqrt(divisor)
    return history.size(v, eps, divisor, whole=correction == "constant")


def _scheduled_numerator(g: Value, state: State, beta: float, correction: BiasCorrection, decay: float) -> Value:
    mu, next_mu = (beta * (1 - 0.5 * 0.96 ** (t * decay)) for t in (state.step, state.step + 1))
    product = state["mu_product"] = state.declare("mu_product", 1.0, scalar=True) * mu
    m = state["exp_avg"] = ops.lerp(g, state["exp_avg"], beta)
    ahead = next_mu / _divisor(correction, beta, product * next_mu) * m
    return ahead + (1 - mu) / _divisor(correction, beta, product) * g


def _divisor(correction: BiasCorrection, beta: float, decayed: Operand) -> Operand:
    """What an average is divided by, when `decayed` is the share of its start at 0 that is left in it."""
    if correction == "none":
        return 1.0
    return 1 - (beta if correction == "constant" else decayed)

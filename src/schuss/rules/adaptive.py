"""The adaptive rules that came before Adam, for any history (Elderman 2019, section 2.2.2)."""

from schuss.rules import ops
from schuss.rules.histories import History
from schuss.rules.settings import NonNegative, Share, Switch
from schuss.rules.state import State
from schuss.rules.values import Value


def adagrad(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 1e-2,
    lr_decay: NonNegative = 0.0,
    initial_accumulator_value: NonNegative = 0.0,
    eps: NonNegative = 1e-10,
) -> Value:
    """Eq. 2.19 and 2.20."""
    v = state.declare("sum", history.start(initial_accumulator_value))
    v = state["sum"] = history.add(v, g, 1.0, 1.0)
    return w - lr / (1 + (state.step - 1) * lr_decay) * (g / history.size(v, eps))


def adadelta(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 1.0,
    rho: Share = 0.9,
    eps: NonNegative = 1e-6,
) -> Value:
    """Eq. 2.21 to 2.23."""
    _ = state.step  # PyTorch's checkpoints have it
    v = state["square_avg"] = history.add(state["square_avg"], g, rho, 1 - rho)
    delta = g / history.padded_size(v, eps) * history.padded_size(state["acc_delta"], eps)
    state["acc_delta"] = history.add(state["acc_delta"], delta, rho, 1 - rho)
    return w - lr * delta


def rmsprop(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 1e-2,
    alpha: Share = 0.99,
    eps: NonNegative = 1e-8,
    momentum: Switch = 0.0,
    centered: bool = False,
) -> Value:
    """Eq. 2.24 and 2.25, with eps outside the root."""
    _ = state.step  # PyTorch's checkpoints have it
    v = state["square_avg"] = history.add(state["square_avg"], g, alpha, 1 - alpha)
    if centered:
        mean = state["grad_avg"] = ops.lerp(g, state["grad_avg"], alpha)
        v = ops.maximum(v - mean * mean, 0.0)  # rounding can make a variance negative
    direction = g / history.size(v, eps)
    if momentum is not None:
        direction = state["momentum_buffer"] = momentum * state["momentum_buffer"] + direction
    return w - lr * direction

"""Gradient descent with one learning rate for all weights (Elderman 2019, sections 2.2.1 and 3.1).

As in PyTorch, the velocity leaves out the learning rate. That changes nothing while the rate is constant.
"""

from typing import Annotated

from schuss.errors import InputError
from schuss.rules import ops
from schuss.rules.settings import Limit, NonNegative, Switch
from schuss.rules.state import State
from schuss.rules.values import Value


def sgd(
    w: Value,
    g: Value,
    state: State,
    *,
    lr: NonNegative = 1e-3,
    momentum: Switch = 0.0,
    dampening: Annotated[Switch, Limit("at most 1", lambda x: x <= 1)] = 0.0,
    nesterov: bool = False,
) -> Value:
    """Eq. 2.12 to 2.14, and 2.17 and 2.18."""
    if nesterov and (momentum is None or dampening is not None):
        raise InputError("nesterov needs a momentum above 0 and no dampening")
    if momentum is None:
        return w - lr * g
    share = 1.0 if dampening is None else ops.where(state.step == 1, 1.0, 1 - dampening)
    velocity = state["momentum_buffer"] = momentum * state["momentum_buffer"] + share * g
    return w - lr * (g + momentum * velocity if nesterov else velocity)


def handbrake(w: Value, g: Value, state: State, *, lr: NonNegative = 1e-3, momentum: NonNegative = 0.9) -> Value:
    """Eq. 3.1 to 3.3."""
    velocity = state["momentum_buffer"]
    turned = ops.sign(velocity) * g < 0  # velocity * g itself can underflow to 0
    velocity = state["momentum_buffer"] = ops.where(turned, 0.0, momentum * velocity) + g
    return w - lr * velocity

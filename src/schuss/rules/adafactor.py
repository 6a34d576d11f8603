"""Adafactor (Shazeer and Stern 2018), in PyTorch's form."""

from typing import Annotated

from schuss.rules import ops
from schuss.rules.histories import History
from schuss.rules.settings import Limit, NonNegative
from schuss.rules.state import State
from schuss.rules.values import Value


def adafactor(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 1e-2,
    beta2_decay: Annotated[float, Limit("at most 0", lambda x: x <= 0)] = -0.8,
    eps: tuple[NonNegative | None, NonNegative] = (None, 1e-3),
    d: Annotated[float, Limit("at least 1", lambda x: x >= 1)] = 1.0,
    weight_decay: NonNegative = 0.0,
) -> Value:
    """Over a tensor's last two axes, the average of g² is taken to be the product of a column and a row."""
    floor = ops.EPSILON if eps[0] is None else eps[0]
    share = state.step**beta2_decay
    if len(w.shape) == 1:
        v = state["variance"] = history.add(state["variance"], g, 1 - share, share)
        scale = 1 / ops.sqrt(v)
    else:
        rows = state.declare("row_var", shape=(*w.shape[:-1], 1))
        columns = state.declare("col_var", shape=(*w.shape[:-2], 1, w.shape[-1]))
        rows = state["row_var"] = ops.lerp(rows, ops.mean(g * g, -1), share)
        columns = state["col_var"] = ops.lerp(columns, ops.mean(g * g, -2), share)
        scale = ops.sqrt(ops.maximum(ops.mean(rows, -2), floor)) / ops.sqrt(rows) / ops.sqrt(columns)
    u = g * ops.minimum(scale, 1 / floor)
    rate = ops.minimum(lr, 1 / ops.sqrt(state.step)) * ops.maximum(_rms(w), eps[1])
    return w * (1 - lr * weight_decay) - rate / ops.maximum(_rms(u) / d, 1.0) * u


def _rms(x: Value) -> Value:
    return ops.sqrt(ops.mean(x * x))

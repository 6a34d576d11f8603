"""Muon (Jordan et al. 2024): momentum whose singular values are all moved close to 1."""

from typing import Annotated, Literal

from schuss.rules import ops
from schuss.rules.adam import Betas, adam
from schuss.rules.histories import Square
from schuss.rules.settings import Limit, NonNegative, Share
from schuss.rules.shapes import FLAT, WIDE
from schuss.rules.state import State
from schuss.rules.values import Value

Coefficients = tuple[float, float, float]


def muon(
    w: Value,
    g: Value,
    state: State,
    *,
    lr: NonNegative = 1e-3,
    momentum: Share = 0.95,
    nesterov: bool = True,
    ns_coefficients: Coefficients = (3.4445, -4.775, 2.0315),
    eps: NonNegative = 1e-7,
    ns_steps: Annotated[int, Limit("from 0 to 99", lambda n: 0 <= n < 100)] = 5,
    adjust_lr_fn: Literal["original", "match_rms_adamw"] | None = None,
    adamw_betas: Betas = (0.9, 0.999),
    adamw_eps: NonNegative = 1e-8,
) -> Value:
    """Muon for a hidden matrix, and Adam at the same learning rate for anything else."""
    history = Square(g, state)
    if w.shape == FLAT:
        return adam(w, history.bound(g), state, history, lr=lr, betas=adamw_betas, eps=adamw_eps)

    m = state["momentum_buffer"] = ops.lerp(g, state["momentum_buffer"], momentum)
    direction = ops.lerp(g, m, momentum) if nesterov else m
    rows, columns = ops.shape(w)
    if adjust_lr_fn == "match_rms_adamw":
        scale = 0.2 * ops.sqrt(ops.maximum(rows, columns))
    else:
        scale = ops.sqrt(ops.maximum(1.0, rows / columns))
    return w - lr * scale * orthogonalise(direction, ns_coefficients, ns_steps, eps)


def orthogonalise(matrix: Value, coefficients: Coefficients, steps: int, eps: float) -> Value:
    """The Newton-Schulz iteration, with the Gram matrix taken along the shorter side."""
    a, b, c = coefficients
    x = ops.coarse(matrix)
    x = x / ops.maximum(ops.norm(x), eps)
    for _ in range(steps):
        gram = x @ x.T if x.shape == WIDE else x.T @ x
        polynomial = b * gram + c * (gram @ gram)
        x = a * x + (polynomial @ x if x.shape == WIDE else x @ polynomial)
    return x

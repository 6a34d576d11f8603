"""Muon (Jordan et al. 2024): momentum whose singular values are all moved close to 1."""

from typing import Annotated, Literal

from schuss.rules import ops
from schuss.rules.adam import Betas, adam
from schuss.rules.histories import History, Square
from schuss.rules.settings import Decay, Limit, NonNegative, Share
from schuss.rules.shapes import FLAT, WIDE
from schuss.rules.state import State
from schuss.rules.values import Value

Coefficients = tuple[float, float, float] | Literal["polar-express"]
Iterations = Annotated[int, Limit("from 0 to 99", lambda n: 0 <= n < 100)]

_POLAR_EXPRESS = (
    (8.28721201814563, -23.595886519098837, 17.300387312530933),
    (4.107059111542203, -2.9478499167379106, 0.5448431082926601),
    (3.9486908534822946, -2.908902115962949, 0.5518191394370137),
    (3.3184196573706015, -2.488488024314874, 0.51004894012372),
    (2.300652019954817, -1.6689039845747493, 0.4188073119525673),
    (1.891301407787398, -1.2679958271945868, 0.37680408948524835),
    (1.8750014808534479, -1.2500016453999487, 0.3750001645474248),
)
"""The best polynomial for each iteration (Amsel et al. 2025, Algorithm 1). All later ones are (15, −10, 3) / 8."""
_MARGIN = 1.01  # a singular value that bfloat16 rounds beyond a polynomial's interval would explode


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
    ns_steps: Iterations = 5,
    adjust_lr_fn: Literal["original", "match_rms_adamw", "spectral_unclamped"] | None = None,
    adamw_lr: NonNegative | None = None,
    adamw_betas: Betas = (0.9, 0.999),
    adamw_eps: NonNegative = 1e-8,
) -> Value:
    """Muon for a hidden matrix, and Adam for anything else, for which `define` passes `adamw_lr` as `lr`."""
    history = Square(g, state)
    if w.shape == FLAT:
        return adam(w, history.bound(g), state, history, lr=lr, betas=adamw_betas, eps=adamw_eps)

    m = state["momentum_buffer"] = ops.lerp(g, state["momentum_buffer"], momentum)
    direction = ops.lerp(g, m, momentum) if nesterov else m
    rows, columns = ops.shape(w)
    if adjust_lr_fn == "match_rms_adamw":
        scale = 0.2 * ops.sqrt(ops.maximum(rows, columns))
    elif adjust_lr_fn == "spectral_unclamped":
        scale = ops.sqrt(rows / columns)
    else:
        scale = ops.sqrt(ops.maximum(1.0, rows / columns))
    return w - lr * scale * orthogonalise(direction, ns_coefficients, ns_steps, eps)


def normuon(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 1e-3,
    momentum: Share = 0.95,
    beta2: Decay = 0.95,
    nesterov: bool = True,
    ns_coefficients: Coefficients = (3.4445, -4.775, 2.0315),
    eps: NonNegative = 1e-10,
    ns_steps: Iterations = 5,
    adjust_lr_fn: Literal["original", "match_rms_adamw"] = "match_rms_adamw",
    adamw_lr: NonNegative | None = None,
    adamw_betas: Betas = (0.9, 0.95),
    adamw_eps: NonNegative = 1e-10,
) -> Value:
    """Muon in which each neuron's step is divided by its usual size (Li et al. 2025)."""
    if w.shape == FLAT:
        return adam(w, g, state, history, lr=lr, betas=adamw_betas, eps=adamw_eps)

    m = state["momentum_buffer"] = ops.lerp(g, state["momentum_buffer"], momentum)
    o = orthogonalise(ops.lerp(g, m, momentum) if nesterov else m, ns_coefficients, ns_steps, 1e-7)
    rows, columns = ops.shape(w)
    squares = ops.sum(o * o, 1)  # both norms follow from these, without another pass over the matrix
    v = state.declare("second_momentum_buffer", shape=(w.shape[0], 1))
    v = state["second_momentum_buffer"] = ops.lerp(squares / columns, v, beta2)
    divisor = ops.sqrt(v) + eps
    if adjust_lr_fn == "match_rms_adamw":
        length = 0.2 * ops.sqrt(rows * columns)
    else:
        length = ops.sqrt(ops.maximum(1.0, rows / columns) * ops.sum(squares))
    return w - lr * length / (ops.norm(ops.sqrt(squares) / divisor) + eps) / divisor * o


def orthogonalise(matrix: Value, coefficients: Coefficients, steps: int, eps: float) -> Value:
    """The Newton-Schulz iteration, with the Gram matrix taken along the shorter side."""
    x = ops.coarse(matrix)
    if isinstance(coefficients, str):
        x = x / (_MARGIN * ops.norm(x) + eps)
        polynomials = [(a / _MARGIN, b / _MARGIN**3, c / _MARGIN**5) for a, b, c in _POLAR_EXPRESS]
        polynomials += [(15 / 8, -10 / 8, 3 / 8)] * steps
    else:
        x = x / ops.maximum(ops.norm(x), eps)
        polynomials = [coefficients] * steps
    for a, b, c in polynomials[:steps]:
        gram = x @ x.T if x.shape == WIDE else x.T @ x
        polynomial = b * gram + c * (gram @ gram)
        x = a * x + (polynomial @ x if x.shape == WIDE else x @ polynomial)
    return x

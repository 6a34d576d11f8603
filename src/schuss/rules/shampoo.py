"""Shampoo and its descendants, which precondition a tensor with one matrix, or factor, for each of its axes."""

from collections.abc import Mapping
from math import prod
from typing import Annotated, cast

from schuss.rules import ops
from schuss.rules.adam import Betas, adam, denominator, numerator
from schuss.rules.histories import History
from schuss.rules.settings import Decay, Limit, NonNegative, Positive
from schuss.rules.shapes import Axis
from schuss.rules.state import State
from schuss.rules.values import Value

Count = Annotated[int, Limit("at least 1", lambda n: n >= 1)]


def shampoo(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 1e-3,
    betas: Betas = (0.9, 0.999),
    eps: NonNegative = 1e-8,
    matrix_eps: Positive = 1e-6,
    precondition_frequency: Count = 10,
    max_preconditioner_dim: Count = 8192,
    precondition_1d: bool = True,
) -> Value:
    """Shampoo's direction (Gupta, Koren and Singer 2018) with the length of Adam's step (Shi et al. 2023)."""
    m = numerator(g, state, betas[0], "exact")
    adam_step = m / denominator(g, state, history, betas[1], eps)
    axes = _preconditioned(w, max_preconditioner_dim, precondition_1d)
    if not axes:
        return w - lr * adam_step

    started, due = state.step > precondition_frequency, state.every(precondition_frequency)
    roots = {}
    for axis in axes:
        factor = state[f"factor_{axis}"] = ops.lerp(ops.gram(g, axis), _square(state, "factor", w, axis), betas[1])
        old, fresh = _square(state, "inverse_root", w, axis), _inverse_root(factor, 2 * len(axes), matrix_eps)
        roots[axis] = state[f"inverse_root_{axis}"] = ops.where(started, ops.where(due, fresh, old), old)
    direction = _along_each(m, roots)
    grafted = ops.norm(adam_step) / (ops.norm(direction) + 1e-16) * direction
    return w - lr * ops.where(started, grafted, adam_step)


def soap(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 3e-3,
    betas: Betas = (0.95, 0.95),
    shampoo_beta: Decay | None = None,
    eps: NonNegative = 1e-8,
    precondition_frequency: Count = 10,
    max_precond_dim: Count = 10000,
    precondition_1d: bool = False,
) -> Value:
    """Adam in the eigenbases of Shampoo's factors (Vyas et al. 2024). The first gradient only gives the bases."""
    axes = _preconditioned(w, max_precond_dim, precondition_1d)
    bases = {axis: _square(state, "basis", w, axis) for axis in axes}
    first, due = state.step == 1, state.every(precondition_frequency)

    rotated = _along_each(g, bases)
    m = ops.lerp(rotated, state["exp_avg"], betas[0])
    v = history.add(state["exp_avg_sq"], rotated, betas[1], 1 - betas[1])
    t = ops.maximum(state.step - 1, 1)
    rate = lr * ops.sqrt(1 - betas[1] ** t) / (1 - betas[0] ** t)
    step = rate * _rotated_back(m / history.size(v, eps), bases)

    beta = betas[1] if shampoo_beta is None else shampoo_beta
    refreshed, sorted_v = {}, v
    for axis, basis in bases.items():
        factor = state[f"factor_{axis}"] = ops.lerp(ops.gram(g, axis), _square(state, "factor", w, axis), beta)
        power = factor @ basis
        order = ops.sorting(ops.sum(basis * power, 0))  # by the estimates of the eigenvalues
        refreshed[axis], sorted_v = ops.qr(power @ order), ops.along(sorted_v, axis, order)
        state[f"basis_{axis}"] = ops.where(first, ops.eigenbasis(factor), ops.where(due, refreshed[axis], basis))
    state["exp_avg"] = ops.where(first, 0.0, ops.where(due, _along_each(_rotated_back(m, bases), refreshed), m))
    state["exp_avg_sq"] = ops.where(first, 0.0, ops.where(due, sorted_v, v))
    return w - ops.where(first, 0 * g, step)  # 0·g shows a NaN


def kl_soap(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 1e-4,
    betas: Betas = (0.9, 0.98),
    shampoo_beta: Decay | None = None,
    eps: NonNegative = 1e-8,
    precondition_frequency: Count = 10,
    max_precond_dim: Count = 10000,
    init_factor: Positive = 0.1,
    max_clamp_value: Positive = 4000.0,
) -> Value:
    """SOAP in which each factor collects the gradient as the other factors have whitened it (Lin et al. 2025)."""
    axes = _preconditioned(w, max_precond_dim, vectors=False)
    if not axes or sum(size > 1 for size in _sizes(w)) < 2:
        return adam(w, g, state, history, lr=lr, betas=betas, eps=eps)
    bases = {axis: _square(state, "basis", w, axis) for axis in axes}
    first, due = state.step == 1, state.every(precondition_frequency)

    rotated = _along_each(g, bases)
    m = ops.lerp(rotated, state["exp_avg"], betas[0])
    v = history.add(state["exp_avg_sq"], rotated, betas[1], 1 - betas[1])
    step = lr * _rotated_back(m / history.size(v, eps), bases)

    beta = betas[1] if shampoo_beta is None else shampoo_beta
    everywhere, lengths = range(len(w.shape)), ops.shape(w)
    lines = {axis: [w.shape[at] if at == axis else 1 for at in everywhere] for axis in axes}
    eigenvalues = {axis: state.declare(f"eigenvalues_{axis}", init_factor, shape=lines[axis]) for axis in axes}
    refreshed = {}
    for axis, basis in bases.items():
        others = {at: bases[at] for at in axes if at != axis}
        whitening = prod(1 / ops.sqrt(eigenvalues[at]) for at in others)
        whitened = ops.where(first, g, history.bound(_along_each(g, others) * whitening))
        collected = ops.gram(whitened, axis) * (lengths[axis] / prod(lengths))
        factor = state[f"factor_{axis}"] = ops.lerp(collected, _square(state, "factor", w, axis), beta)
        refreshed[axis] = ops.qr(factor @ basis)
        state[f"basis_{axis}"] = ops.where(first, ops.eigenbasis(factor), ops.where(due, refreshed[axis], basis))

        diagonal = ops.mean(history.bound(rotated * whitening) ** 2, [at for at in everywhere if at != axis])
        floor = 1 / ops.maximum(10, ops.minimum(lengths[axis], max_clamp_value)) ** 2
        averaged = ops.maximum(ops.lerp(diagonal, eigenvalues[axis], beta), floor)
        state[f"eigenvalues_{axis}"] = ops.where(first, eigenvalues[axis], averaged)
    state["exp_avg"] = ops.where(first, 0.0, ops.where(due, _along_each(_rotated_back(m, bases), refreshed), m))
    state["exp_avg_sq"] = ops.where(first, 0.0, v)
    return w - ops.where(first, 0 * g, step)  # 0·g shows a NaN


def _sizes(w: Value) -> list[int]:
    return [cast(Axis, axis).size for axis in w.shape]


def _preconditioned(w: Value, longest: int, vectors: bool) -> list[int]:
    """The axes that get a factor. The longest comes first, so that KL-SOAP's rotations share their dearest product."""
    sizes = _sizes(w) if vectors or len(w.shape) > 1 else []
    return sorted((at for at, size in enumerate(sizes) if 1 < size <= longest), key=lambda at: -sizes[at])


def _square(state: State, name: str, w: Value, axis: int) -> Value:
    """The state of that name which has a row and a column for each position along an axis."""
    return state.declare(f"{name}_{axis}", shape=(w.shape[axis], w.shape[axis]))


def _along_each(x: Value, matrices: Mapping[int, Value]) -> Value:
    """For a matrix x, that is matrices[0].T @ x @ matrices[1]."""
    for axis, matrix in matrices.items():
        x = ops.along(x, axis, matrix)
    return x


def _rotated_back(x: Value, bases: Mapping[int, Value]) -> Value:
    return _along_each(x, {axis: basis.T for axis, basis in bases.items()})


def _inverse_root(factor: Value, degree: int, floor: float) -> Value:
    """Of the factor over its trace, since grafting cancels any scale. The floor keeps rounding from setting it."""
    values, vectors = ops.eigh(factor)
    shares = ops.maximum(values / ops.maximum(ops.sum(values), ops.SMALLEST), floor)
    half = vectors * shares ** (-0.5 / degree)
    return half @ half.T

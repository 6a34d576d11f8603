"""Preconditioned rules in plain NumPy, for what no library gives in float64. Nothing here is shared with Schuss.

Each is a generator of one tensor's weights after every step.
"""

import numpy as np


def unfolded(x, axis):
    return np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)


def gram(x, axis):
    return unfolded(x, axis) @ unfolded(x, axis).T


def multiplied(x, matrices):
    """Each matrix times every fibre along its axis."""
    for axis, matrix in matrices.items():
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x


def transposed(matrices):
    return {axis: matrix.T for axis, matrix in matrices.items()}


def soap(w, gradients, axes, frequency, lr=3e-3, betas=(0.95, 0.95), shampoo_beta=0.95, eps=1e-8):
    """As in the paper, the momentum is kept in the weights' own basis."""
    factors = {axis: (1 - shampoo_beta) * gram(gradients[0], axis) for axis in axes}
    bases = {axis: np.linalg.eigh(factor)[1] for axis, factor in factors.items()}
    m = v = np.zeros_like(w)
    yield w
    for t, g in enumerate(gradients[1:], 1):
        m = betas[0] * m + (1 - betas[0]) * g
        v = betas[1] * v + (1 - betas[1]) * multiplied(g, transposed(bases)) ** 2
        n = multiplied(multiplied(m, transposed(bases)) / (np.sqrt(v) + eps), bases)
        w = w - lr * np.sqrt(1 - betas[1] ** t) / (1 - betas[0] ** t) * n
        for axis, q in bases.items():
            factors[axis] = shampoo_beta * factors[axis] + (1 - shampoo_beta) * gram(g, axis)
            if t % frequency == 0:
                order = np.argsort(-np.diag(q.T @ factors[axis] @ q))
                bases[axis], v = np.linalg.qr(factors[axis] @ q[:, order])[0], v.take(order, axis)
        yield w


def kl_soap(w, gradients, axes, frequency, lr=1e-4, betas=(0.9, 0.98), eps=1e-8):
    """Each factor collects G·S⁻¹·Gᵀ, where S stands for the other factors with their estimated eigenvalues."""
    beta = betas[1]
    factors = {a: (1 - beta) * gram(gradients[0], a) * w.shape[a] / w.size for a in axes}
    bases = {axis: np.linalg.eigh(factor)[1][:, ::-1] for axis, factor in factors.items()}
    eigenvalues = {axis: np.full(w.shape[axis], 0.1) for axis in axes}
    m = v = np.zeros_like(w)
    yield w
    for t, g in enumerate(gradients[1:], 1):
        m = betas[0] * m + (1 - betas[0]) * g
        v = beta * v + (1 - beta) * multiplied(g, transposed(bases)) ** 2
        w = w - lr * multiplied(multiplied(m, transposed(bases)) / (np.sqrt(v) + eps), bases)
        inverses = {axis: q / eigenvalues[axis] @ q.T for axis, q in bases.items()}
        for axis, q in bases.items():
            others = {at: inverse for at, inverse in inverses.items() if at != axis}
            new = unfolded(multiplied(g, others), axis) @ unfolded(g, axis).T * w.shape[axis] / w.size
            factors[axis] = beta * factors[axis] + (1 - beta) * new
            average = beta * eigenvalues[axis] + (1 - beta) * np.diag(q.T @ new @ q)
            eigenvalues[axis] = average.clip(min=max(10, w.shape[axis]) ** -2.0)
            if t % frequency == 0:
                bases[axis] = np.linalg.qr(factors[axis] @ q)[0]
        yield w


def shampoo(w, gradients, axes, frequency, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, matrix_eps=1e-6):
    factors, roots, m, v = dict.fromkeys(axes, 0), {}, 0, 0
    for t, g in enumerate(gradients, 1):
        m, v = betas[0] * m + (1 - betas[0]) * g, betas[1] * v + (1 - betas[1]) * g**2
        step = m / (1 - betas[0] ** t) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)
        for axis in axes:
            factors[axis] = betas[1] * factors[axis] + (1 - betas[1]) * gram(g, axis)
            if t > 1 and (t - 1) % frequency == 0:
                u, s, _ = np.linalg.svd(factors[axis] / (1 - betas[1] ** t))
                roots[axis] = u * s.clip(min=matrix_eps * s.sum()) ** (-1 / (2 * len(axes))) @ u.T
        if roots:
            step = multiplied(m, roots) * np.linalg.norm(step) / np.linalg.norm(multiplied(m, roots))
        w = w - lr * step
        yield w


def normuon(w, gradients, lr=1e-3, momentum=0.95, beta2=0.95, eps=1e-10):
    """With Nesterov's momentum and the last eps of the authors' code. The iteration acts on the singular values."""
    m = v = 0
    for g in gradients:
        m = momentum * m + (1 - momentum) * g
        u, s, vt = np.linalg.svd(unfolded(momentum * m + (1 - momentum) * g, 0), full_matrices=False)
        s = s / np.linalg.norm(s)
        for _ in range(5):
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        o = (u * s) @ vt
        v = beta2 * v + (1 - beta2) * (o * o).mean(axis=1, keepdims=True)
        o = o / (np.sqrt(v) + eps)
        w = w - 0.2 * lr * np.sqrt(o.size) / (np.linalg.norm(o) + eps) * o.reshape(w.shape)
        yield w

"""Seeded random rules, which use the whole language, against the same Python run on NumPy's arrays."""

import random
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gpus import kernels_device

import schuss
from schuss import ops
from schuss.compiler import dispatch
from schuss.compiler.lowering import lower

STEPS = 4


def random_rule(seed):
    """The choices depend on the seed and on the weights' rank alone. All values stay of ordinary size."""

    def update(w, g, state, o, t):
        draw, rank = random.Random(seed), len(w.shape)

        def reduced(x):
            return o.mean(x, tuple(draw.sample(range(rank), draw.randint(1, rank))))

        kinds = {"a": w, "b": w, "c": reduced(w), "d": reduced(w), "e": o.mean(w)}
        pool = [w, g, *(o.declare(state, name, like) for name, like in kinds.items())]

        def full():
            return draw.choice(pool) + draw.choice([w, g]) * 0.5

        def product():
            axis = draw.randrange(rank)
            factor = o.gram(full(), axis) + o.eye(w.shape[axis])
            name = f"factor {axis}"
            old = o.declare(state, name, factor)
            state[name] = o.where(t == 2, old, factor / o.norm(factor))
            return o.along(full(), axis, draw.choice([old, state[name], factor.T * 0.1]))

        moves = [
            lambda: draw.choice(pool) * 0.5 - draw.choice(pool),
            lambda: draw.choice(pool) / (1 + abs(draw.choice(pool))),
            lambda: o.where(draw.choice(pool) > 0.1, draw.choice(pool), draw.choice(pool)),
            lambda: o.where(t > 2, draw.choice(pool), draw.choice(pool)),
            lambda: o.where(o.every(state, 2), product(), draw.choice(pool)),
            lambda: reduced(full()),
            lambda: o.norm(full()) / 10,
            product,
        ]
        for _ in range(9):
            value = draw.choice(moves)()
            pool.append(value / (1 + abs(value) / 4))
        for name in draw.sample("ab", 2):
            state[name] = draw.choice(pool)
        state["c"], state["d"], state["e"] = (o.shrunk(full(), kinds[name]) for name in "cde")
        return w - 0.1 * (pool[-1] + pool[-2] + draw.choice(pool))

    return update


def symbolic(update):
    def shrunk(x, like):
        return ops.mean(x, [at for at, axis in enumerate(like.shape) if axis.size == 1] if like.shape else None)

    own = {"declare": lambda state, name, like: state.declare(name, 0.25, shape=like.shape), "shrunk": shrunk}
    o = SimpleNamespace(**vars(ops), **own, every=lambda s, k: s.every(k))
    return schuss.rule(lambda w, g, state, lr=1.0, weight_decay=0.0: update(w, g, state, o, state.step))


def in_numpy(update, w, gradients):
    def shrunk(x, like):
        return x.mean(tuple(at for at, n in enumerate(like.shape) if n == 1), keepdims=True) if like.ndim else x.mean()

    def gram(x, axis):
        others = [at for at in range(x.ndim) if at != axis]
        return np.tensordot(x, x, (others, others))

    state = {}
    for t, g in enumerate(gradients, 1):
        o = SimpleNamespace(
            mean=lambda x, axis=None: x.mean(axis, keepdims=axis is not None and len(axis) < x.ndim),
            norm=np.linalg.norm,
            where=np.where,
            eye=np.eye,
            gram=gram,
            along=lambda x, axis, m: np.moveaxis(np.tensordot(x, m, (axis, 0)), -1, axis),
            declare=lambda state, name, like: state.setdefault(name, np.full(like.shape, 0.25)),
            every=lambda state, k, t=t: t % k == 1,
            shrunk=shrunk,
        )
        w = update(w, g, state, o, t)
        state |= {name: np.broadcast_to(state[name], w.shape) for name in "ab"}
    return w


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 12))])
@pytest.mark.parametrize("backend", ["fused", "library", "compiled", "plain"])
def test_every_back_end_computes_what_numpy_does(seed, backend, monkeypatch):
    if backend == "library":
        monkeypatch.setattr(dispatch, "_lowered_for_the_cpu", lambda target: lower(target.program, True))
    large = [(130, 70), (9,), (20, 3, 150), (70, 130), (3, 4, 2, 5), (4, 4)][seed % 6]
    shape = tuple(min(length, 11) for length in large) if backend == "compiled" else large  # its interpreter is slow
    update, noise = random_rule(seed), np.random.default_rng(seed)
    starts, gradients = noise.normal(size=(3, *shape)), noise.normal(size=(3, STEPS, *shape))
    with kernels_device() if backend == "compiled" else nullcontext("cpu") as device:
        weights = [torch.tensor(start, device=device) for start in starts]
        optimizer = schuss.optim.create(symbolic(update), weights)
        optimizer.backend = "plain" if backend == "plain" else None
        # The last tensor misses the first step, so that tensors of one size take different branches.
        for step in range(STEPS):
            for at, weight in enumerate(weights[: 3 if step else 2]):
                weight.grad = torch.tensor(gradients[at, step], device=device)
            optimizer.step()
    assert set(optimizer.backends.values()) == {backend.replace("library", "fused")}
    for at, weight in enumerate(weights):
        expected = in_numpy(update, starts[at], gradients[at, at // 2 :])
        np.testing.assert_allclose(weight.cpu(), expected, rtol=1e-9, atol=1e-11)

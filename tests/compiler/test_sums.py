"""Sums over axes, tensors and the model, and what a step keeps in memory for them."""

from contextlib import nullcontext

import pytest
import torch
from gpus import kernels_device
from optimizing import assert_equal, build, give_gradients, parameters, take_steps

import schuss
from schuss import ops
from schuss.compiler.llvm import step as llvm

DOUBLE = torch.float64
backends = pytest.mark.parametrize("backend", ["fused", "compiled", "plain"])


def stepped(rule, shapes, backend, steps=1):
    with kernels_device() if backend == "compiled" else nullcontext("cpu") as device:
        weights = [weight.detach().to(device) for weight in parameters(shapes, DOUBLE)]
        optimizer = schuss.optim.create(rule, weights)
        optimizer.backend = backend
        take_steps(weights, optimizer, steps)
    assert set(optimizer.backends.values()) == {backend}
    return [weight.cpu() for weight in weights]


def with_gradients(shapes):
    give_gradients(weights := [weight.detach() for weight in parameters(shapes, DOUBLE)], 0)
    return weights


@backends
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_any_rule_may_sum_and_average_any_tensor(axis, backend):
    rule = schuss.rule(lambda w, g, state, lr=1.0: w - ops.sum(g * g, axis) + ops.mean(w, axis=axis))
    shapes = [(7,), (1,), (5, 7), (1, 3), (3, 1), (2, 3, 4), (3, 2, 2, 5)]
    kept = {} if axis is None else {"dim": axis, "keepdim": True}
    expected = [w - w.grad.square().sum(**kept) + w.mean(**kept) for w in with_gradients(shapes)]
    torch.testing.assert_close(stepped(rule, shapes, backend), expected, rtol=1e-12, atol=1e-12)


@backends
def test_sums_over_the_model_may_build_on_each_other_and_on_products(backend):
    @schuss.rule
    def centred(w, g, state, lr=1.0):
        u = g @ (g.T @ g) if len(w.shape) == 2 else g
        u = u - ops.mean(u, "model")
        spread = ops.norm(u, "model")  # vectors count in it, though only matrices use it
        return w - (u / spread if len(w.shape) == 2 else u)

    weights = with_gradients(shapes := [(5, 7), (7,), (5, 7), (3, 2), (2, 2, 2)])
    us = [w.grad @ w.grad.T @ w.grad if w.ndim == 2 else w.grad for w in weights]
    flat = torch.cat([u.flatten() for u in us])
    spread = (flat - flat.mean()).norm()
    expected = [w - (u - flat.mean()) / (spread if w.ndim == 2 else 1) for w, u in zip(weights, us, strict=True)]
    torch.testing.assert_close(stepped(centred, shapes, backend), expected, rtol=1e-12, atol=1e-12)


def test_shared_state_reaches_tensors_that_miss_steps_or_join_later():
    @schuss.rule
    def distance(w, g, state, lr=1.0):
        state["far"] = state.declare("far", 1.0, shared=True) + ops.sum(g, "model")
        return w - state["far"]

    weights = [torch.zeros(1) for _ in range(3)]
    optimizer = schuss.optim.create(distance, weights)
    for present in ([0, 1], [0], [1, 2], [0]):
        optimizer.load_state_dict(optimizer.state_dict())
        for at, weight in enumerate(weights):
            weight.grad = torch.ones(1) if at in present else None
        optimizer.step()
    assert [weight.item() for weight in weights] == [-(3 + 4 + 7), -(3 + 6), -6]


@backends
def test_two_pieces_of_state_of_unlike_shapes_may_change_places(backend):
    @schuss.rule
    def crossed(w, g, state, lr=1.0):
        row, column = state.declare("row", 1, shape=(1, w.shape[0])), state.declare("column", shape=(w.shape[0], 1))
        state["row"], state["column"] = column.T, row.T
        return w - row.T

    assert_equal(stepped(crossed, [(4, 3)], backend, 5), [parameters([(4, 3)], DOUBLE)[0].detach() - 3])


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda w, g, state, lr=1.0: w - ops.sum(g, 2), "has no axis 2"),
        (lambda w, g, state, lr=1.0: w - ops.sum(g, "rows"), "has no axis 'rows'"),
        (lambda w, g, state, lr=1.0: w - state.declare("v", shape=(3, 1)), "axes in `w.shape`"),
        (lambda w, g, state, lr=1.0: ops.where(state.every(ops.sum(g)), w, g), "period"),
        (lambda w, g, state, lr=1.0: w - sum(ops.sum(g, "model") for _ in w.shape), "the same sums"),
    ],
)
def test_mistakes_are_named(update, message):
    with pytest.raises(schuss.InputError, match=message):
        take_steps(*build(schuss.rule(update), [(3, 2), (3,)]), 1)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", ["muon", "soap"])
def test_scratch_memory_does_not_grow_with_the_model_s_depth(name, threads):
    def scratch(depth):
        weights, optimizer = build(name, [(96, 32), (32, 96), (32,)] * depth, clip=1.0)
        take_steps(weights, optimizer, 1)
        return optimizer._plan._steps[()].scratch.nbytes

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert scratch(40) <= scratch(4) <= 16 * 4 * 96 * 96 * threads
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("shape", [(2, 500_000), (500_000, 2), (1000, 1000)])
def test_partial_sums_need_no_more_than_a_few_rows_and_columns(shape):
    weights, optimizer = build("adafactor", [shape])
    take_steps(weights, optimizer, 1)
    assert optimizer._plan._steps[()].scratch.nbytes < 16 * sum(shape) + weights[0].nbytes / 4


def test_a_tight_limit_on_scratch_memory_changes_nothing(monkeypatch):
    def run():
        return take_steps(*build("soap", [(150, 70)] * 4, precondition_frequency=2), 4)

    expected = run()
    monkeypatch.setattr(llvm, "MOST_SCRATCH", 1)
    assert_equal(run(), expected)

"""A researcher's rule or history, and the conformance check."""

import copy
import math
import pickle
import runpy
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from gpus import kernels_device
from optimizing import assert_equal, assert_same_moves, build, give_gradients, parameters, take_steps

import schuss
from schuss import ops

EXAMPLES = Path(__file__).parents[2] / "examples"
look_ahead = runpy.run_path(EXAMPLES / "look_ahead.py")["look_ahead_handbrake"]
cube_adam = runpy.run_path(EXAMPLES / "cube_history.py")["cube_adam"]


def test_every_built_in_rule_conforms(name):
    assert schuss.optim.check(name) is None


@pytest.mark.parametrize(("rule", "class_name"), [(look_ahead, "LookAheadHandbrake"), (cube_adam, "CubeAdam")])
def test_an_example_gets_a_fused_class_that_conforms_and_can_be_copied(rule, class_name):
    schuss.optim.check(rule)
    weights = parameters()
    optimizer = schuss.optim.optimizer_class(rule)(weights, lr=0.1, weight_decay=0.1)
    take_steps(weights, optimizer, 2)
    assert (type(optimizer).__name__, set(optimizer.backends.values())) == (class_name, {"fused"})
    copies = [copy.deepcopy((weights, optimizer)), pickle.loads(pickle.dumps((weights, optimizer)))]
    assert_equal([take_steps(*each, 2) for each in copies], [take_steps(weights, optimizer, 2)] * 2)


def test_the_look_ahead_handbrake_follows_its_equation():
    (weight,), optimizer = build(look_ahead, [(50,)], torch.float64)
    expected, velocity, last = weight.detach().numpy().copy(), 0, 0
    for step in range(50):
        take_steps([weight], optimizer, [step])
        g = weight.grad.numpy()
        velocity, last = 0.9 * velocity * (velocity * (2 * g - last) >= 0) + g, g
        expected -= 0.01 * velocity
    np.testing.assert_allclose(weight.detach(), expected, rtol=1e-12)


def test_the_cube_history_is_the_3_norm():
    ours, built_in = (take_steps(*build(rule, dtype=torch.float64), 30) for rule in (cube_adam, "lp-adam"))
    assert_same_moves(ours, built_in, parameters(), 1e-10)


@pytest.mark.parametrize("backend", ["fused", "compiled", "plain"])
def test_state_may_hold_an_input_or_a_number(backend):
    @schuss.rule
    def delayed(w, g, state, *, lr=0.5, warm=2):
        older, state["older"], state["old"], state["rate"], state["one"] = state["older"], state["old"], w, lr, 1
        return ops.where(state.step > warm, older, w - lr * (g > 0))

    with kernels_device() if backend == "compiled" else nullcontext("cpu") as device:
        weight = (start := parameters([(9,)])[0].detach().to(device)).clone()
        optimizer = schuss.optim.create(delayed, [weight], decoupled_weight_decay=True)
        optimizer.backend = backend
        take_steps([weight], optimizer, 3)
    assert optimizer.backends[weight] == backend
    assert_equal(weight, start)
    assert (optimizer.state[weight]["rate"] + optimizer.state[weight]["one"] == 1.5).all()


def branches(w, g, state, *, lr=0.1):
    return w - lr * g if g > 0 else w


def uses_max(w, g, state, *, lr=0.1):
    return w - lr * max(g, 0)


def uses_math(w, g, state, *, lr=0.1):
    return w - lr * math.sqrt(g)


def uses_numpy(w, g, state, *, lr=0.1):
    return w - lr * np.tanh(g)


def uses_torch(w, g, state, *, lr=0.1):
    return w - lr * torch.sign(g)


def misspells(w, g, state, *, lr=0.1):
    return w - lr * g.sqrt()


def misfits(w, g, state, *, lr=0.1):
    return w - lr * (g @ g)


@pytest.mark.parametrize("update", [branches, uses_max, uses_math, uses_numpy, uses_torch, misspells, misfits])
def test_a_rule_that_cannot_compile_gets_a_message_naming_its_line(update):
    line = f"test_own_rules.py, line {update.__code__.co_firstlineno + 1}: return w - lr"
    with pytest.raises(schuss.InputError, match=f"(?s)cannot be compiled.*{line}"):
        build(schuss.rule(update))


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda w, g, state, lr=0.1: None, "must return the new weights"),
        (lambda w, g, state, rate=0.1: w, "needs a setting `lr`"),
        (lambda w, g, state, lr=0.1: w - state.declare("m", g), "can start only from the weights"),
    ],
)
def test_other_mistakes_are_named(update, message):
    with pytest.raises(schuss.InputError, match=message):
        build(schuss.rule(update))


@pytest.mark.parametrize(
    ("update", "options", "message"),
    [
        (lambda w, g, state, lr=0.1: w + lr * g, {}, "does not descend"),
        (lambda w, g, state, lr=0.1: w - lr * g / abs(g), {}, "a zero gradient"),
        (lambda w, g, state, lr=0.1: w - 0.1 * g, {}, "at lr=0"),
        (lambda w, g, state, lr=0.1: w - lr * ops.where(g > 0, 1, 0), {}, "hides a NaN"),
        (lambda w, g, state, lr=0.1: w - lr * g**3, {}, r"gradients of 1e\+20"),
        (lambda w, g, state, lr=0.1: w - lr * ((g + 1e8) - 1e8), {}, "float32 does not follow"),
        (lambda w, g, state, lr=0.1: w - lr * g, {"space": {"weight_decay": schuss.Range(-1, 1, "linear")}}, "refuses"),
    ],
)
def test_the_conformance_check_finds_faults(update, options, message):
    with pytest.raises(schuss.optim.ConformanceError, match=message):
        schuss.optim.check(schuss.rule(**options)(update))


def test_an_edited_rule_never_gets_the_old_kernel():
    def moved(factor):
        weights, optimizer = build(schuss.rule(lambda w, g, state, lr=1.0: w - factor * lr * g))
        give_gradients(weights, 0)
        optimizer.step()
        return (parameters()[0] - weights[0]).sum() / weights[0].grad.sum()

    assert [moved(1), moved(2)] == [1, 2]

"""Keras and Optax against the PyTorch classes."""

import os
import subprocess
import sys

os.environ.setdefault("KERAS_BACKEND", "jax")

import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax
import pytest
import torch
from optimizing import assert_same_moves, build, noise, parameters, take_steps

import schuss
from schuss.rules.catalogue import CATALOGUE

ELEMENTWISE = [name for name, rule in CATALOGUE.items() if not rule.matrices]
SHAPES, STEPS, SETTINGS = [(5, 7), (7,)], 20, {"weight_decay": 0.125}


def rate(step):
    return 0.25 / (1 + step)


def gradients(step):
    return [(noise(shape, step) + 0.25).numpy() for shape in SHAPES]


def starts():
    return [weight.detach().numpy() for weight in parameters(SHAPES)]


def assert_like_torch(name, trained, evaluated):
    weights, optimizer = build(name, SHAPES, **SETTINGS)
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = rate(step)
        take_steps(weights, optimizer, [step])
    for switch, arrays in ((optimizer.train, trained), (optimizer.eval, evaluated)):
        switch()
        assert_same_moves([torch.tensor(np.asarray(each)) for each in arrays], weights, parameters(SHAPES), 1e-3)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_optax_follows_the_torch_class(name):
    optimizer, params = schuss.optax.create(name, lr=rate, **SETTINGS), {"layer": starts()}
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    for step in range(STEPS):
        updates, state = update({"layer": gradients(step)}, state, params)
        params = optax.apply_updates(params, updates)
    assert_like_torch(name, params["layer"], optimizer.evaluation(state, params)["layer"])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_optax_keeps_small_updates_in_a_chain_under_scan(dtype):
    optimizer, params = optax.chain(optax.clip(1.0), schuss.optax.create("adam", lr=1e-4)), jnp.ones(3, dtype)

    def step(carry, _):
        updates, state = optimizer.update(jnp.full(3, 5, dtype), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    params = jax.lax.scan(step, (params, optimizer.init(params)), length=2500)[0][0]
    assert (params.dtype, params.tolist()) == (dtype, [0.75] * 3)


class Rate(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return rate(keras.ops.cast(step, "float32"))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_keras_follows_the_torch_class(name):
    optimizer, variables = (
        schuss.keras.Optimizer(name, lr=Rate(), **SETTINGS),
        [keras.Variable(0 * w) for w in starts()],
    )
    optimizer.build(variables)
    for variable, start in zip(variables, starts(), strict=True):
        variable.assign(start)
    for step in range(STEPS):
        optimizer.apply(gradients(step), variables)
    with optimizer.evaluation():
        evaluated = [variable.numpy().copy() for variable in variables]
    assert_like_torch(name, [variable.numpy() for variable in variables], evaluated)


@pytest.mark.parametrize("name", ["lada-nadam", "schedule-free"])
def test_keras_fits_saves_and_goes_on(name, tmp_path):
    x = np.random.default_rng(0).normal(size=(64, 4)).astype("f")
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(1)])
    model.compile(schuss.keras.Optimizer(name, learning_rate=0.05, betas=(0.8, 0.99), clipnorm=5.0), "mse")
    losses = model.fit(x, x.sum(1), epochs=15, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 4
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.train_on_batch(x, x.sum(1))
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="this is that run")
def test_keras_does_the_same_on_its_torch_backend():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "keras_follows or keras_fits"]
    done = subprocess.run(command, env=os.environ | {"KERAS_BACKEND": "torch"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("adapter", [schuss.optax.create, schuss.keras.Optimizer])
def test_a_matrix_rule_and_bad_settings_are_refused(adapter):
    with pytest.raises(schuss.InputError, match="whole matrices"):
        adapter("muon")
    with pytest.raises(schuss.InputError, match="lr must be"):
        adapter("adam", lr=-1.0)

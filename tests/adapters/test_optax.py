"""The Optax adapter, alone and within Optax's wrappers."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from adapting import RUNS, STEPS, TRANSFORMER, UNUSUAL_ROUTES, USUAL, Run, rate

import schuss
from schuss.rules.catalogue import CATALOGUE

starts, gradients = USUAL["sgd"].starts, USUAL["sgd"].gradients


@pytest.mark.parametrize("run", RUNS, ids=str)
def test_optax_follows_the_torch_class(run):
    def named(arrays):
        return {weight.path: array for weight, array in zip(run.weights, arrays, strict=True)}

    def routes(params):
        return schuss.optax.default_routes(params) | UNUSUAL_ROUTES | {"top/kernel": False}

    settings = {"lr": rate} | run.settings | ({"routes": routes} if run.weights == TRANSFORMER else {})
    optimizer, params = schuss.optax.create(run.name, **settings), named(run.starts())
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    for step in range(STEPS):
        updates, state = update(named(run.gradients(step)), state, params)
        params = {path: w if updates[path] is None else w + updates[path] for path, w in params.items()}
    evaluated = optimizer.evaluation(state, params)
    run.assert_like_torch(params.values(), [evaluated[path] for path in params])


def test_matrices_are_decomposed_together_and_only_when_it_is_due(monkeypatch):
    calls = []

    def counted(name, function):
        def call(x):
            jax.debug.callback(lambda: calls.append((name, x.shape)))
            return function(x)

        monkeypatch.setattr(jnp.linalg, name, call)

    counted("qr", jnp.linalg.qr)
    counted("eigh", jnp.linalg.eigh)
    steps = np.random.default_rng(0).normal(size=(10, 3, 4, 4)).astype("f")
    trained(schuss.optax.create("soap", precondition_frequency=4), list(steps[0]), map(list, steps))
    jax.effects_barrier()
    assert sorted(calls) == [("eigh", (3, 4, 4))] * 2 + [("qr", (3, 4, 4))] * 6  # for two axes, at steps 1, 5 and 9


def test_products_keep_their_precision_where_the_default_is_lower():
    optimizer, params = schuss.optax.create("muon"), jnp.ones((3, 4))
    with jax.default_matmul_precision("bfloat16"):
        text = jax.jit(optimizer.update).lower(params, optimizer.init(params), params).as_text()
    assert text.count("dot_general") == text.count("precision = [HIGHEST, HIGHEST]") == 15


def test_routes_follow_nested_names_and_serve_within_a_mask():
    square = jnp.ones((4, 4))
    params = {"Embed_0": {"embedding": square}, "tok_emb": {"weight": square}, "mlp": [{"kernel": square, "w": square}]}
    routes = schuss.optax.default_routes(params)
    assert jax.tree.leaves(routes) == [False, True, True, False]
    state = optax.masked(schuss.optax.create("muon", routes=routes), routes).init(params)
    assert state.inner_state.kept["mlp"][0]["w"].keys() == {"momentum_buffer"}
    injected = optax.inject_hyperparams(schuss.optax.create)("muon", routes=schuss.optax.default_routes)
    with pytest.raises(schuss.InputError, match="static_args"):
        injected.init(params)


def test_a_count_is_not_injected():
    with pytest.raises(schuss.InputError, match=r"ns_steps cannot be an array.*static_args"):
        optax.inject_hyperparams(schuss.optax.create)("muon", ns_steps=2).init(starts())
    settings = {"lr": 0.1, "adamw_lr": 0.01, "ns_steps": 2, "clip": 1.0, "ema_decay": 0.5}
    run = Run("muon", settings | {"schedule": schuss.Schedule(STEPS, decay=0.5)})
    injected = optax.inject_hyperparams(schuss.optax.create, static_args="ns_steps")("muon", **run.settings)
    params, state = trained(injected, starts(), map(gradients, range(STEPS)))
    run.assert_like_torch(params, schuss.optax.create("muon", **run.settings).evaluation(state, params))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_optax_keeps_small_updates_in_a_chain_under_scan(dtype):
    optimizer, params = optax.chain(optax.clip(1.0), schuss.optax.create("adam", lr=1e-4)), jnp.ones(3, dtype)

    def step(carry, _):
        updates, state = optimizer.update(jnp.full(3, 5, dtype), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    params = jax.lax.scan(step, (params, optimizer.init(params)), length=2500)[0][0]
    assert (params.dtype, params.tolist()) == (dtype, [0.75] * 3)


def trained(optimizer, params, steps):
    """Take a step for each of the gradients under `scan`, which also demands a state of constant types."""

    def step(carry, gradient):
        updates, state = optimizer.update(gradient, carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    return jax.lax.scan(step, (params, optimizer.init(params)), jax.tree.map(lambda *g: jnp.stack(g), *steps))[0]


@pytest.mark.parametrize("name", CATALOGUE)
def test_injected_numbers_and_accumulated_gradients_give_the_same_steps(name):
    numbers = {key: value for key, value in CATALOGUE[name].defaults.items() if type(value) is float and key != "lr"}
    if name == "nesterov":
        del numbers["dampening"]  # it has none, so none can be injected
    injected = optax.inject_hyperparams(schuss.optax.create)(name, learning_rate=rate, **numbers | USUAL[name].settings)
    halves = [[g * share for g in gradients(step)] for step in range(STEPS) for share in (0.5, 1.5)]
    params, state = trained(optax.MultiSteps(injected, 2), starts(), halves)
    assert state.inner_opt_state.hyperparams.keys() == {"learning_rate", *numbers}
    USUAL[name].assert_like_torch(params, schuss.optax.create(name).evaluation(state, params))


@pytest.mark.parametrize("nesterov", [False, True])
def test_injected_numbers_can_be_changed_even_from_zero(nesterov):
    def run(optimizer):
        params = jnp.ones(3)
        state = optimizer.init(params)
        for momentum in (0.0, 0.5, 0.9):
            state.hyperparams.update(momentum=jnp.asarray(momentum), learning_rate=jnp.asarray(1 - momentum))
            updates, state = jax.jit(optimizer.update)(params, state, params)
            params = optax.apply_updates(params, updates / 4)
        return params

    settings = {"learning_rate": 0.1, "momentum": 0.0, "nesterov": nesterov}
    ours = optax.inject_hyperparams(schuss.optax.create)("sgd", **settings)
    np.testing.assert_allclose(run(ours), run(optax.inject_hyperparams(optax.sgd)(**settings)), rtol=1e-6)


def test_a_sweep_may_trace_one_of_the_betas():
    def sweep(build):
        steps = [gradients(step) for step in range(5)]
        return jax.vmap(lambda b1: trained(build(b1), starts(), steps)[0][0])(jnp.array([0.5, 0.9]))

    ours = sweep(lambda b1: schuss.optax.create("adam", 0.1, betas=(b1, 0.9)))
    np.testing.assert_allclose(ours, sweep(lambda b1: optax.adam(0.1, b1, 0.9)), atol=1e-5)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize(
    "wrap",
    [lambda inner: inner, lambda inner: optax.MultiSteps(inner, 1).gradient_transformation()],
    ids=["alone", "accumulated"],
)
def test_apply_if_finite_skips_bad_steps_and_keeps_small_updates(dtype, wrap):
    optimizer = optax.apply_if_finite(wrap(schuss.optax.create("adam", 2**-13)), 3)
    steps = [np.full(3, g, jnp.dtype(dtype)) for g in [5, np.nan] * 256]
    params, state = trained(optimizer, jnp.ones(3, dtype), steps)
    assert (params.dtype, state.total_notfinite) == (dtype, 256)
    assert params.tolist() == pytest.approx([1 - 2**-5] * 3, abs=1e-5)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: optax.masked(inner, [True, False]),
        lambda inner: optax.multi_transform({"ours": inner, "other": optax.adam(0.1)}, ["ours", "other"]),
    ],
    ids=["masked", "multi_transform"],
)
def test_a_part_of_the_weights_is_trained_and_averaged(wrap):
    inner, steps = schuss.optax.create("schedule-free", 0.1), [gradients(step) for step in range(5)]
    params, state = trained(wrap(inner), starts(), steps)
    alone, its_state = trained(inner, starts(), steps)
    averaged = inner.evaluation(pickle.loads(pickle.dumps(state)), params)
    np.testing.assert_allclose(averaged[0], inner.evaluation(its_state, alone)[0], atol=1e-6)
    np.testing.assert_array_equal(averaged[1], params[1])
    with pytest.raises(schuss.InputError, match="holds 2 of"):
        inner.evaluation((state, state), params)


def test_what_optax_adam_takes_is_taken():
    params, grads = {"plain": 1.0, "double": np.ones(2), "frozen": None}, {"plain": 2.0, "double": np.ones(2)}
    ours, theirs = (
        each.update(grads | {"frozen": None}, each.init(params), params | {"frozen": "relu"}, value=0.0)[0]
        for each in (schuss.optax.create("adam", learning_rate=0.1), optax.adam(learning_rate=0.1))
    )
    assert jax.tree.all(jax.tree.map(lambda a, b: a.dtype == b.dtype and np.allclose(a, b, rtol=1e-4), ours, theirs))


def test_the_first_state_and_the_weights_can_be_donated_together():
    optimizer, params = schuss.optax.create("schedule-free", 0.5), jnp.ones(3)

    def step(params, state):
        updates, state = optimizer.update(params, state, params)
        return params + updates, state

    np.testing.assert_allclose(jax.jit(step, donate_argnums=(0, 1))(params, optimizer.init(params))[0], 0.5, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("adam", {"routes": True}, "takes no routes"),
        ("adam", {"lr": -1.0}, "lr must be"),
        ("adam", {"learning_rate": jnp.asarray(-1.0)}, "lr must be"),
        ("adam", {"lr": 0.1, "learning_rate": 0.1}, "give one"),
        ("adam", {"maximize": jnp.asarray(True)}, "static_args"),
    ],
)
def test_bad_settings_are_refused(name, settings, words):
    with pytest.raises(schuss.InputError, match=words):
        schuss.optax.create(name, **settings)

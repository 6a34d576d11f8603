"""Every rule against an independent float64 implementation, over hundreds of steps."""

import numpy as np
import pytest
import schedulefree
import torch
from printed import Printed
from stepping import Stepper

from schuss.rules.catalogue import CATALOGUE, THESIS_FAMILY, find

STEPS = 300


def problem(shape=(37,), seed=0):
    """Initial weights, and gradients of mixed sizes with a drift and some exact zeros."""
    random = np.random.default_rng(seed)
    gradients = (random.normal(size=(STEPS, *shape)) + 0.3) * 10.0 ** random.uniform(-2, 0.5, shape)
    return random.normal(size=shape), gradients * (random.random(gradients.shape) > 0.05)


def assert_same_moves(ours, theirs, start, tolerance):
    ours, theirs = np.array(ours) - start, np.array(theirs) - start
    assert abs(theirs).max() > 1e-4
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * abs(theirs).max())


def torch_path(make, start, gradients, look=lambda optimizer, weight: weight.detach().numpy().copy()):
    weight = torch.tensor(start, requires_grad=True)
    optimizer, path = make([weight]), []
    for gradient in gradients:
        weight.grad = torch.tensor(gradient)
        optimizer.step()
        path.append(look(optimizer, weight))
    return path


def printed_cases():
    for name, rule in THESIS_FAMILY.items():
        yield name, {}
        yield name, {"weight_decay": 0.05}
        yield name, {"weight_decay": 0.5, "decoupled_weight_decay": True}
        if "bias_correction" in rule.settings:
            plain = {"momentum_decay": None} if "momentum_decay" in rule.settings else {}
            for correction in ("exact", "sqrt", "constant", "none")[0 if plain else 1 :]:
                yield name, {"bias_correction": correction, "betas": (0.8, 0.99), **plain}
        if name.startswith("lp-"):
            yield name, {"p": 2.0, "p_rate": 0.01, "p_limit": 3.0}
            yield name, {"p": 3.0, "p_rate": -0.01, "p_limit": 1.2}
        if name.startswith("lada-"):
            yield name, {"p": 1.7, "p_decay": 0.5}
        if name.endswith("adagrad"):
            yield name, {"initial_accumulator_value": 0.1}


def test_the_thesis_has_41_rules():
    assert len(THESIS_FAMILY) == 41


@pytest.mark.parametrize(("name", "settings"), list(printed_cases()), ids=str)
def test_follows_the_printed_equations(name, settings):
    start, gradients = problem()
    ours, theirs = Stepper(name, start, **settings), Printed(name, start, find(name).defaults | settings)
    # Naive e^|g| and ln(v + eps) keep only about nine digits of the small numbers in Adadelta's averages.
    tolerance = 1e-8 if name.startswith("exp-") else 1e-11
    assert_same_moves([ours.step(g) for g in gradients], [theirs.step(g) for g in gradients], start, tolerance)


TORCH_CASES = [
    ("sgd", "SGD", {}),
    ("sgd", "SGD", {"momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1, "maximize": True}),
    ("momentum", "SGD", {"momentum": 0.9}),
    ("nesterov", "SGD", {"momentum": 0.9, "nesterov": True}),
    ("adagrad", "Adagrad", {}),
    ("adagrad", "Adagrad", {"lr_decay": 0.01, "initial_accumulator_value": 0.1, "weight_decay": 0.1}),
    ("adadelta", "Adadelta", {}),
    ("adadelta", "Adadelta", {"lr": 0.5, "rho": 0.95, "weight_decay": 0.1}),
    ("rmsprop", "RMSprop", {}),
    ("rmsprop", "RMSprop", {"centered": True, "momentum": 0.7, "alpha": 0.9, "weight_decay": 0.1}),
    ("adam", "Adam", {}),
    ("adam", "Adam", {"betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
    ("adam", "Adam", {"amsgrad": True, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("adamw", "AdamW", {}),
    ("adamax", "Adamax", {}),
    ("nadam", "NAdam", {}),
    ("nadam", "NAdam", {"momentum_decay": 0.01, "weight_decay": 0.1, "decoupled_weight_decay": True}),
]


@pytest.fixture
def float64_counters():
    """PyTorch keeps NAdam's product of momenta in the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("name", "torch_name", "settings"), TORCH_CASES, ids=str)
def test_follows_torch(name, torch_name, settings, float64_counters):
    start, gradients = problem()
    ours = Stepper(name, start, **settings)
    theirs = torch_path(lambda weights: getattr(torch.optim, torch_name)(weights, **settings), start, gradients)
    assert_same_moves([ours.step(g) for g in gradients], theirs, start, 1e-11)


@pytest.mark.parametrize("base", ["adagrad", "adadelta", "rmsprop", "adam", "nadam", "amsgrad", "namsgrad"])
def test_the_2_norm_is_the_base_rule(base):
    start, gradients = problem()
    variant, plain = Stepper(f"lp-{base}", start, p=2), Stepper(base, start)
    assert_same_moves([variant.step(g) for g in gradients], [plain.step(g) for g in gradients], start, 1e-11)


def test_a_norm_schedule_without_a_limit_stops_at_1_or_4():
    start, gradients = problem()
    for rate, limit in ((0.05, 4.0), (-0.05, 1.0)):
        free, limited = Stepper("lp-adam", start, p_rate=rate), Stepper("lp-adam", start, p_rate=rate, p_limit=limit)
        assert_same_moves([free.step(g) for g in gradients], [limited.step(g) for g in gradients], start, 1e-14)


def test_adamw_ema_evaluates_a_weighted_mean_of_adamw_s_path():
    start, gradients = problem()
    path = np.array(torch_path(torch.optim.AdamW, start, gradients))
    means = [np.average(path[:t], axis=0, weights=0.99 ** np.arange(t)[::-1]) for t in range(1, STEPS + 1)]
    ours = Stepper("adamw-ema", start)
    trained, evaluated = zip(*[(ours.step(g), ours.evaluated()) for g in gradients], strict=True)
    assert_same_moves(trained, path, start, 1e-11)
    assert_same_moves(evaluated, means, start, 1e-11)


@pytest.mark.parametrize("settings", [{}, {"warmup_steps": 40, "weight_decay": 0.3, "r": 0.5, "betas": (0.8, 0.95)}])
def test_schedule_free_follows_its_authors_package(settings):
    def make(weights):
        optimizer = schedulefree.AdamWScheduleFree(weights, **settings)
        optimizer.train()
        return optimizer

    def both(optimizer, weight):
        trained = weight.detach().numpy().copy()
        optimizer.eval()
        evaluated = weight.detach().numpy().copy()
        optimizer.train()
        return trained, evaluated

    start, gradients = problem()
    ours = Stepper("schedule-free", start, **settings)
    path = [(ours.step(g), ours.evaluated()) for g in gradients]
    assert_same_moves(path, torch_path(make, start, gradients, both), start, 1e-11)


MUON_SHAPES = [(20, 20), (50, 7), (9, 70), (1, 5), (3, 1)]


@pytest.mark.parametrize("shape", MUON_SHAPES)
def test_muon_applies_its_polynomial_to_the_singular_values(shape):
    start, gradients = problem(shape)
    ours, w, m, path = Stepper("muon", start), start, 0, []
    for g in gradients:
        m = 0.95 * m + 0.05 * g
        u, s, vt = np.linalg.svd(0.05 * g + 0.95 * m, full_matrices=False)
        s = s / np.linalg.norm(s)
        for _ in range(5):
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        w = w * (1 - 1e-3 * 0.1) - 1e-3 * max(1, shape[0] / shape[1]) ** 0.5 * (u * s) @ vt
        path.append(w)
    assert_same_moves([ours.step(g) for g in gradients], path, start, 1e-11)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this PyTorch has no Muon")
@pytest.mark.parametrize("settings", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 3}])
@pytest.mark.parametrize("shape", MUON_SHAPES[:3])
def test_muon_follows_torch_to_the_precision_of_bfloat16(shape, settings):
    start, gradients = problem(shape)
    ours = Stepper("muon", start, **settings)
    theirs = torch_path(lambda weights: torch.optim.Muon(weights, **settings), start, gradients)
    assert_same_moves([ours.step(g) for g in gradients], theirs, start, 2e-2)


def test_muon_gives_vectors_to_adamw():
    start, gradients = problem()
    ours = Stepper("muon", start)
    theirs = torch_path(lambda weights: torch.optim.AdamW(weights, weight_decay=0.1), start, gradients)
    assert_same_moves([ours.step(g) for g in gradients], theirs, start, 1e-11)


@pytest.mark.parametrize("name", ["lion", "ademamix"])
def test_follows_optax(name):
    import jax
    import optax

    start, gradients = problem()
    theirs = optax.lion(1e-4, weight_decay=0.1) if name == "lion" else optax.contrib.ademamix(1e-3, weight_decay=0.1)
    with jax.enable_x64():
        state, path = theirs.init(start), [start]
        for g in gradients:
            update, state = theirs.update(g, state, path[-1])
            path.append(path[-1] + np.asarray(update))
    ours = Stepper(name, start, weight_decay=0.1)
    assert_same_moves([ours.step(g) for g in gradients], path[1:], start, 1e-11)


def test_every_rule_has_an_oracle():
    assert set(CATALOGUE) - set(THESIS_FAMILY) == {"adamw", "adamw-ema", "muon", "schedule-free", "lion", "ademamix"}

"""Every rule against an independent float64 implementation, over hundreds of steps."""

from functools import partial
from unittest import mock

import numpy as np
import prodigyopt
import pytest
import pytorch_optimizer
import schedulefree
import torch
import transcribed
from printed import Printed
from pytorch_optimizer.optimizer.shampoo.utils import LayerWiseGrafting
from stepping import Stepper

import schuss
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
    ("radam", "RAdam", {}),
    ("radam", "RAdam", {"betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
    ("radam", "RAdam", {"betas": (0.5, 0.6), "weight_decay": 0.1, "decoupled_weight_decay": True}),
]


@pytest.fixture
def float64_counters():
    """PyTorch keeps NAdam's product of momenta in the default dtype, and HeavyBall a bias correction."""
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


@pytest.mark.parametrize(
    "settings",
    [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 3}, {"adjust_lr_fn": "spectral_unclamped"}],
)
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


def model_problem(shapes, steps):
    """For each tensor, its initial weights and gradients. No row is so small that a factor is close to singular."""
    random = np.random.default_rng(1)
    return [
        (random.normal(size=shape), (random.normal(size=(steps, *shape)) + 0.3) * 10 ** random.uniform(-1, 0, shape))
        for shape in shapes
    ]


def model_path(make, model, after_step=lambda optimizer, t: None):
    """All weights of the model, in one row for each step."""
    weights = [torch.tensor(start, requires_grad=True) for start, _ in model]
    optimizer, path = make(weights), []
    for t in range(len(model[0][1])):
        for weight, (_, gradients) in zip(weights, model, strict=True):
            weight.grad = torch.tensor(gradients[t])
        optimizer.step()
        after_step(optimizer, t + 1)
        path.append(np.concatenate([weight.detach().numpy().ravel() for weight in weights]))
    return np.array(path)


def assert_follows(name, settings, model, theirs, tolerance):
    """Each tensor is judged by its own moves."""
    ours = model_path(partial(schuss.optim.create, name, **settings), model)
    ends = np.cumsum([start.size for start, _ in model])[:-1]
    for (start, _), *paths in zip(model, np.split(ours, ends, 1), np.split(theirs, ends, 1), strict=True):
        assert_same_moves(*paths, start.ravel(), tolerance)


def transcribed_path(function, model, *args, **settings):
    ((start, gradients),) = model
    return np.array([w.ravel() for w in function(start, gradients, *args, **settings)])


# For unique eigenvectors, the first gradient may leave at most one direction of a factor empty. 30 is over the limit.
LIMIT, FREQUENCY, REFRESHED_STEPS = 12, 4, 50
AXES = {(6, 6): (0, 1), (7, 6): (0, 1), (5, 6): (0, 1), (4, 3, 2, 2): (0, 1, 2, 3), (30, 5): (1,), (3, 30, 2): (0, 2)}
SOAP = {"precondition_frequency": FREQUENCY, "max_precond_dim": LIMIT, "weight_decay": 0.0}
SHAPES = [(20, 7), (5, 9), (4, 3, 2, 2), (11,), (1, 6), ()]


@pytest.mark.parametrize("settings", [{}, {"lr": 0.01, "betas": (0.8, 0.9), "shampoo_beta": 0.7, "eps": 1e-3}], ids=str)
@pytest.mark.parametrize("shape", [*AXES, (9,)], ids=str)
def test_soap_follows_numpy(shape, settings):
    model = model_problem([shape], REFRESHED_STEPS)
    theirs = transcribed_path(transcribed.soap, model, AXES.get(shape, ()), FREQUENCY, **settings)
    assert_follows("soap", SOAP | settings, model, theirs, 1e-10)


@pytest.mark.parametrize(("shapes", "vectors"), [([*AXES, (9,)], False), ([(2,), (30,)], True)])
def test_soap_follows_pytorch_optimizer(shapes, vectors):
    """It rounds the input of each QR to float32, which is prevented here."""
    model, settings = model_problem(shapes, REFRESHED_STEPS), {"precondition_1d": vectors}
    make = partial(pytorch_optimizer.SOAP, precondition_frequency=FREQUENCY, max_precondition_dim=LIMIT, weight_decay=0)
    with mock.patch.object(pytorch_optimizer.optimizer.soap, "torch", mock.Mock(wraps=torch, float32=torch.float64)):
        theirs = model_path(partial(make, **settings), model)
    assert_follows("soap", SOAP | settings, model, theirs, 1e-10)


def test_soap_follows_heavyball(monkeypatch, float64_counters):
    """It takes max(√v, eps), and shifts a factor by 1e-8 of its size before each QR, which is prevented here."""
    import heavyball

    qr = heavyball.utils.get_orthogonal_matrix_QR
    monkeypatch.setattr(
        heavyball.utils, "get_orthogonal_matrix_QR", lambda *args, **rest: qr(*args, **rest | {"floor": 0})
    )
    monkeypatch.setattr(heavyball.utils, "compile_mode", None)
    model, settings = model_problem(AXES, REFRESHED_STEPS), SOAP | {"betas": (0.9, 0.95), "eps": 1e-30}

    def make(weights):
        optimizer = heavyball.SOAP(weights, merge_dims=False, storage_dtype="float64", **settings)
        optimizer.inner_group["cumulative_prob"] = -1 / FREQUENCY  # it would refresh one step sooner
        return optimizer

    assert_follows("soap", settings, model, model_path(make, model), 1e-10)


@pytest.mark.parametrize("scale", [1.0, 0.01])
@pytest.mark.parametrize("shape", AXES, ids=str)
def test_kl_soap_follows_numpy(shape, scale):
    """Small gradients bring the eigenvalues down to their floor."""
    model = [(start, scale * gradients) for start, gradients in model_problem([shape], REFRESHED_STEPS)]
    settings = {"lr": 0.01, "betas": (0.8, 0.9)}
    theirs = transcribed_path(transcribed.kl_soap, model, AXES[shape], FREQUENCY, **settings)
    assert_follows("kl-soap", SOAP | settings, model, theirs, 1e-10)


def test_kl_soap_follows_pytorch_optimizer():
    """Unlike the authors' code, it starts its factors at full weight and refreshes at each of its first ten steps."""

    def as_the_authors(optimizer, t):
        if t == 1:
            optimizer.param_groups[0]["step"] += 3 * FREQUENCY
            for factor in (factor for state in optimizer.state.values() for factor in state["GG"]):
                factor.diagonal().sub_(1e-8)
                factor.mul_(1 - 0.98)

    model = model_problem([shape for shape in AXES if max(shape) <= LIMIT], REFRESHED_STEPS)
    settings = {"precondition_frequency": FREQUENCY, "weight_decay": 0.0}
    make = partial(pytorch_optimizer.KLSOAP, init_factor=0.1, max_preconditioner_value=10, eps=1e-8, **settings)
    assert_follows("kl-soap", settings, model, model_path(make, model, as_the_authors), 1e-10)


def test_kl_soap_gives_vectors_to_adamw():
    model = model_problem([(9,), (1, 6), (30, 30)], REFRESHED_STEPS)
    theirs = model_path(partial(torch.optim.AdamW, lr=1e-4, betas=(0.9, 0.98)), model)
    assert_follows("kl-soap", {"max_precond_dim": LIMIT}, model, theirs, 1e-11)


@pytest.mark.parametrize("settings", [{}, {"betas": (0.5, 0.9), "eps": 1e-3, "matrix_eps": 0.03}], ids=str)
@pytest.mark.parametrize(("shape", "axes"), [*AXES.items(), ((9,), (0,)), ((12, 2), (0, 1)), ((30,), ())], ids=str)
def test_shampoo_follows_numpy(shape, axes, settings):
    model = model_problem([shape], REFRESHED_STEPS)
    theirs = transcribed_path(transcribed.shampoo, model, axes, FREQUENCY, **settings)
    ours = {"precondition_frequency": FREQUENCY, "max_preconditioner_dim": LIMIT}
    assert_follows("shampoo", ours | settings, model, theirs, 1e-10)


def test_shampoo_follows_pytorch_optimizer_without_momentum():
    """It takes its momentum after the preconditioner, and grafts from RMSprop, whose bias the rate corrects here."""

    def correct(optimizer, t):
        optimizer.param_groups[0].update(lr=1e-3 * (1 - 0.99 ** (t + 1)) ** 0.5, step=t - 1)  # it refreshes one sooner
        return optimizer

    def make(weights):
        steps = {"start_preconditioning_step": FREQUENCY, "preconditioning_compute_steps": FREQUENCY}
        plain = {"shape_interpretation": False, "nesterov": False, "diagonal_eps": 0, "matrix_eps": 1e-20}
        optimizer = pytorch_optimizer.ScalableShampoo(
            weights, betas=(0, 0.99), graft_type=LayerWiseGrafting.RMSPROP, use_svd=True, **steps, **plain
        )
        return correct(optimizer, 0)

    model = model_problem([(6, 6), (9, 4), (3, 8), (4, 3, 2, 2)], REFRESHED_STEPS)
    settings = {"betas": (0.0, 0.99), "eps": 0.0, "precondition_frequency": FREQUENCY}
    assert_follows("shampoo", settings, model, model_path(make, model, correct), 1e-10)


@pytest.mark.parametrize("settings", [{}, {"momentum": 0.8, "beta2": 0.7}], ids=str)
@pytest.mark.parametrize("shape", [*MUON_SHAPES, (4, 3, 2, 2)], ids=str)
def test_normuon_follows_numpy(shape, settings):
    model = model_problem([shape], STEPS)
    assert_follows("normuon", settings, model, transcribed_path(transcribed.normuon, model, **settings), 1e-10)


@pytest.mark.parametrize(("ours", "theirs"), [("match_rms_adamw", "match_rms"), ("original", "preserve_norm")])
def test_normuon_follows_pytorch_optimizer(ours, theirs, monkeypatch):
    """It iterates in bfloat16, which is prevented here."""
    module = pytorch_optimizer.optimizer.muon.normuon
    in_float64 = partial(module.zero_power_via_newton_schulz_5, dtype=torch.float64)
    monkeypatch.setattr(module, "zero_power_via_newton_schulz_5", in_float64)
    model, settings = model_problem(SHAPES, STEPS), {"lr": 0.02, "adamw_lr": 3e-4, "weight_decay": 0.1}

    def make(weights):
        groups = [{"params": [w for w in weights if (w.ndim > 1) == use], "use_muon": use} for use in (True, False)]
        return pytorch_optimizer.NorMuon(groups, update_scale=theirs, adamw_wd=0.1, foreach=False, **settings)

    assert_follows("normuon", settings | {"adjust_lr_fn": ours}, model, model_path(make, model), 1e-11)


def test_muon_gives_vectors_a_rate_of_their_own():
    model = model_problem([(11,)], STEPS)
    theirs = model_path(partial(torch.optim.AdamW, lr=3e-4, weight_decay=0.1), model)
    assert_follows("muon", {"lr": 0.02, "adamw_lr": 3e-4}, model, theirs, 1e-11)


@pytest.mark.parametrize(("steps", "error"), [(5, 0.16), (6, 1e-2), (8, 1e-5), (9, 1e-11)])
def test_polar_express_converges_to_the_polar_factor(steps, error):
    """From singular values down to a thousandth of the norm, where Jordan's polynomial stays 0.3 away."""
    u, _, vt = np.linalg.svd(np.random.default_rng(0).normal(size=(40, 30)), full_matrices=False)
    values = np.geomspace(1, 2e-3, 30)
    stepper = Stepper("muon", np.zeros((30, 40)), lr=1.0, ns_coefficients="polar-express", ns_steps=steps)
    assert np.linalg.norm(stepper.move((u * values @ vt).T) - (u @ vt).T, 2) < error


@pytest.mark.parametrize("scale", [0.1, 10.0])
@pytest.mark.parametrize("settings", [{}, {"optimize_1d": True, "gamma": 0.1, "betas": (0.8, 0.9)}], ids=str)
@mock.patch.object(pytorch_optimizer.MARS, "apply_ams_bound", staticmethod(lambda _, v, *__: v.sqrt()))
def test_mars_follows_pytorch_optimizer(settings, scale):
    """It adds 1e-15 under the root, and eps before the bias correction. Only the large gradients are clipped."""
    shapes = [shape for shape in SHAPES if settings or len(shape) <= 2]  # it gives convolutions to MARS in any case
    model = [(start, scale * gradients) for start, gradients in model_problem(shapes, STEPS)]
    settings = settings | {"eps": 0.0, "weight_decay": 0.1}
    theirs = model_path(partial(pytorch_optimizer.MARS, foreach=False, **settings), model)
    assert_follows("mars", settings, model, theirs, 1e-11)


def test_mars_gives_all_but_matrices_to_adamw():
    model = model_problem([(11,), (4, 3, 2, 2)], STEPS)
    theirs = model_path(partial(torch.optim.AdamW, lr=3e-3, betas=(0.9, 0.95), weight_decay=0), model)
    assert_follows("mars", {}, model, theirs, 1e-11)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"lr": 0.5, "weight_decay": 0.1, "use_bias_correction": True, "beta3": 0.9, "d_coef": 5.0},
        {"lr": 0.5, "safeguard_warmup": True, "betas": (0.8, 0.9), "d_coef": 20.0},
        {"weight_decay": 0.1, "decouple": False, "d0": 1e-4, "d_coef": 2.0, "growth_rate": 1.2, "eps": 1e-3},
    ],
    ids=str,
)
def test_prodigy_follows_its_authors_package(settings):
    model = model_problem(SHAPES, 60)  # these gradients never turn, so d grows without end
    assert_follows("prodigy", settings, model, model_path(partial(prodigyopt.Prodigy, **settings), model), 1e-10)


@pytest.mark.parametrize(
    "settings", [{}, {"lr": 0.2, "beta2_decay": -0.5, "eps": (0.3, 2.0), "d": 1.2, "weight_decay": 0.1}], ids=str
)
def test_adafactor_follows_torch(settings):
    model = model_problem(SHAPES, STEPS)
    assert_follows("adafactor", settings, model, model_path(partial(torch.optim.Adafactor, **settings), model), 1e-11)


@pytest.mark.parametrize("weight_decay", [0.0, 0.1])
def test_lamb_follows_optax(weight_decay):
    import jax
    import optax

    model = model_problem(SHAPES, STEPS)
    model[3][0][:] = 0  # as a bias starts
    theirs, weights, path = optax.lamb(1e-3, weight_decay=weight_decay), [start for start, _ in model], []
    with jax.enable_x64():
        state, update = theirs.init(weights), jax.jit(theirs.update)
        for gradients in zip(*(gradients for _, gradients in model), strict=True):
            updates, state = update(list(gradients), state, weights)
            weights = [w + np.asarray(u) for w, u in zip(weights, updates, strict=True)]
            path.append(np.concatenate([w.ravel() for w in weights]))
    assert_follows("lamb", {"weight_decay": weight_decay}, model, np.array(path), 1e-11)


ORACLES = {
    **{name: partial(test_follows_the_printed_equations, name, {}) for name in THESIS_FAMILY},
    **{name: partial(test_follows_optax, name) for name in ("lion", "ademamix")},
    "adamw": partial(test_follows_torch, "adamw", "AdamW", {}, None),
    "adamw-ema": test_adamw_ema_evaluates_a_weighted_mean_of_adamw_s_path,
    "muon": partial(test_muon_applies_its_polynomial_to_the_singular_values, (50, 7)),
    "schedule-free": partial(test_schedule_free_follows_its_authors_package, {}),
    "soap": partial(test_soap_follows_pytorch_optimizer, [(7, 6)], False),
    "kl-soap": test_kl_soap_follows_pytorch_optimizer,
    "shampoo": test_shampoo_follows_pytorch_optimizer_without_momentum,
    "normuon": partial(test_normuon_follows_numpy, (50, 7), {}),
    "mars": partial(test_mars_follows_pytorch_optimizer, {}, 1.0),
    "prodigy": partial(test_prodigy_follows_its_authors_package, {}),
    "adafactor": partial(test_adafactor_follows_torch, {}),
    "lamb": partial(test_lamb_follows_optax, 0.0),
    "radam": partial(test_follows_torch, "radam", "RAdam", {}, None),
}


@pytest.mark.parametrize("name", CATALOGUE)
def test_every_rule_has_an_oracle_that_notices_a_slightly_wrong_rate(name, monkeypatch):
    def detuned(make):
        def made(rule, *args, **settings):
            assert rule == name
            return make(rule, *args, **settings | {"lr": 1.0001 * (find(rule).defaults | settings)["lr"]})

        return made

    ORACLES[name]()
    monkeypatch.setitem(globals(), "Stepper", detuned(Stepper))
    monkeypatch.setattr(schuss.optim, "create", detuned(schuss.optim.create))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        ORACLES[name]()

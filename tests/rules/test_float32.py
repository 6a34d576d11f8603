"""The cases in which the rules, written naively, fail in float32."""

import numpy as np
import pytest
from stepping import Stepper

from schuss.rules.catalogue import CATALOGUE

EXP = [name for name in CATALOGUE if name.startswith("exp-")]
NORMS = [(name, {"p": p}) for name in CATALOGUE if name.startswith(("lp-", "lada-")) for p in (1.5, 4.0)]
SAME_EPS = {"adafactor": {"eps": (1e-8, 1e-3)}}  # its default, like PyTorch's, depends on the precision
CASES = [(name, SAME_EPS.get(name, {})) for name in CATALOGUE] + NORMS


def first_move(name, gradient, dtype="float32", **settings):
    """In learning rates."""
    return Stepper(name, [0.0], dtype, lr=1.0, **settings).move(gradient)[0]


@pytest.mark.parametrize("name", CATALOGUE)
def test_a_zero_gradient_moves_nothing(name):
    assert first_move(name, 0.0) == 0


@pytest.mark.parametrize("name", EXP)
def test_the_exponential_history_resolves_a_small_gradient(name):
    assert first_move(name, 1e-5) == pytest.approx(first_move(name, 1e-5, "float64"), rel=1e-4)


@pytest.mark.parametrize(
    ("gradient", "dtype"), [(1e-5, "float32"), (89, "float32"), (710, "float64"), (1e6, "float32")]
)
def test_exp_adam_s_first_step_is_the_learning_rate(gradient, dtype):
    assert first_move("exp-adam", gradient, dtype) == pytest.approx(1, rel=2e-3)


@pytest.mark.parametrize("gradient", [1e10, 1e20, 3e38])
def test_the_4_norm_survives_a_gradient_whose_power_overflows(gradient):
    assert first_move("lp-adam", gradient, p=4) == pytest.approx(1, rel=1e-4)


def test_the_handbrake_holds_where_a_product_would_underflow():
    stepper = Stepper("handbrake", [0.0], "float32", lr=1.0)
    stepper.move(1e-25)
    assert stepper.move(-1e-25)[0] == np.float32(-1e-25)


@pytest.mark.parametrize(("name", "settings"), CASES, ids=str)
def test_float32_follows_float64_from_1e_minus_7_to_1e9(name, settings):
    scales = 10.0 ** np.repeat(np.arange(-7, 10), 3)
    gradients = (np.random.default_rng(0).normal(0.5, 1, (400, len(scales))) * scales).astype(np.float32)
    single, double = (Stepper(name, 0 * scales, dtype, **settings) for dtype in ("float32", "float64"))
    ours, exact = (np.array([stepper.move(g) for g in gradients]) for stepper in (single, double))
    np.testing.assert_array_less(abs(ours - exact).max(axis=0), 2e-4 * abs(exact).max(axis=0))


@pytest.mark.parametrize(("name", "settings"), CASES, ids=str)
def test_beyond_that_steps_stay_finite_and_no_weight_freezes(name, settings):
    extremes = np.array([1e-44, 1e-30, 1e-20, 1e-12, 1e12, 1e20, 1e30, 1e36])
    stepper = Stepper(name, 0 * extremes, "float32", **settings)
    moves = np.array([stepper.move(g) for g in [extremes] * 20 + [np.ones(8)] * 200 + [extremes]])
    assert np.isfinite(moves).all()
    assert all(np.isfinite(state).all() for state in stepper.state.values())
    assert (moves[-1, 4:] != 0).all()  # a gradient like the one that it met still moves the weight
    assert (moves[-2, :4] != 0).all()


@pytest.mark.parametrize("p", [4.0, 8.0])
def test_a_power_that_underflows_does_not_lengthen_the_step(p):
    assert 0 < first_move("lp-adam", 1e-12, p=p, eps=0.0) <= 1


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", CATALOGUE)
def test_a_gradient_that_is_not_finite_is_not_hidden(name, bad):
    gradient = np.ones(300)
    gradient[[3, 298]] = bad
    weights = Stepper(name, np.ones(300), "float32").step(gradient)
    spoilt = list(range(300)) if name in ("prodigy", "adafactor", "lamb") else [3, 298]  # through their sums
    assert np.flatnonzero(~np.isfinite(weights)).tolist() == spoilt

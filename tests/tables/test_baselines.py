from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from threadpoolctl import threadpool_info

from schuss.data.tables import Encoded, Part, baseline_outputs, constant_outputs, draw_split, encode, load_table

pytestmark = pytest.mark.filterwarnings("error", "ignore:'C' was deprecated:FutureWarning")
PROBLEMS = ["binary", "multiclass", "regression"]


def simulate(problem, signal, rows=400):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3 * rows, 5)).astype(np.float32)
    y = signal(x) + rng.logistic(size=3 * rows) / 2
    if problem != "regression":
        y = np.digitize(y, [0.5] if problem == "binary" else [-1, 0.5])
    parts = map(Part, np.split(x, 3), np.split(y.astype(np.float32), 3))
    return Encoded(*parts, 3 if problem == "multiclass" else 1, problem, 1.0, 0.0)


def score(data, outputs):
    if data.problem == "regression":
        return mean_squared_error(data.test.y, outputs)
    return log_loss(data.test.y, expit(outputs) if data.problem == "binary" else softmax(outputs, axis=1))


def linear_score(data, penalty):
    model = Ridge(penalty) if data.problem == "regression" else LogisticRegression(C=1 / penalty, max_iter=1000)
    model.fit(data.train.x, data.train.y)
    return score(data, (model.predict if data.problem == "regression" else model.decision_function)(data.test.x))


def scores(data):
    return {name: score(data, outputs) for name, outputs in baseline_outputs(data, 0).items()}


@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_constant_is_the_training_mean(problem):
    data = simulate(problem, lambda x: x[:, 0])
    link = {"binary": expit, "multiclass": softmax, "regression": np.array}[problem]
    y = data.train.y
    expected = np.bincount(y.astype(int)) / len(y) if problem == "multiclass" else [y.mean()]
    np.testing.assert_allclose(link(constant_outputs(data)), expected, atol=1e-6)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_linear_model_scores_as_scikit_learns_does(problem):
    data = simulate(problem, lambda x: x[:, 0] - x[:, 1])
    assert scores(data)["linear"] == pytest.approx(linear_score(data, 1), rel=0.02)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_boosting_finds_curves_and_nothing_overfits_noise(problem):
    curved = scores(simulate(problem, lambda x: 3 * np.abs(x[:, 0]) - 2))
    assert curved["boosting"] < 0.75 * curved["linear"]
    noise = scores(simulate(problem, lambda x: 0))
    assert max(noise.values()) < 1.02 * noise["constant"]


@pytest.mark.parametrize("problem", PROBLEMS)
def test_test_rows_choose_nothing(problem):
    data = simulate(problem, lambda x: x[:, 0], rows=100)
    changed = replace(data, test=Part(np.vstack([data.test.x[:1], -data.test.x[1:]]), data.test.y * 0))
    before, after = baseline_outputs(data, 0), baseline_outputs(changed, 0)
    for name in before:
        np.testing.assert_array_equal(before[name][0], after[name][0])


@pytest.mark.parametrize("present", [[0, 2], [1]])
def test_classes_absent_from_training_get_small_finite_outputs(present):
    data = simulate("multiclass", lambda x: 2 * x[:, 0])
    kept = np.isin(data.train.y, present)
    data = replace(data, train=Part(data.train.x[kept], data.train.y[kept]))
    for outputs in baseline_outputs(data, 0).values():
        assert (outputs.shape, outputs.dtype) == ((400, 3), np.float64)
        assert np.isfinite(outputs).all()
        assert softmax(outputs, axis=1)[:, present].sum(axis=1).mean() > 0.97


@pytest.mark.parametrize("problem", PROBLEMS)
def test_many_categories_lose_nothing_by_being_read_as_such(problem):
    """The trees get one feature for a category, and the linear model a sparse matrix."""
    rng = np.random.default_rng(0)
    codes = rng.integers(30, size=(3000, 9))
    y = rng.normal(size=30)[codes[:, 0]] + rng.normal(size=3000) / 2
    y = y if problem == "regression" else np.digitize(y, [0] if problem == "binary" else [-0.5, 0.5])
    table = load_table((codes, y), categories=range(1, 10))
    data = encode(table, draw_split(table, 0, 0))
    found, on_one_hots = scores(data), scores(replace(data, one_hots=()))
    assert found["boosting"] != on_one_hots["boosting"]
    assert found["boosting"] < 1.05 * on_one_hots["boosting"] < 0.8 * found["constant"]
    assert any(found["linear"] == pytest.approx(linear_score(data, penalty), rel=0.01) for penalty in (0.1, 1, 10))


def test_threads_agree_and_leave_the_limits_as_they_were():
    data = simulate("binary", lambda x: x[:, 0] * x[:, 1])
    before = threadpool_info()
    alone = baseline_outputs(data, 3)
    with ThreadPoolExecutor(3) as pool:
        for outputs in pool.map(baseline_outputs, [data] * 6, [3] * 6):
            np.testing.assert_equal(outputs, alone)
    assert threadpool_info() == before

"""Diagnoses, and what the trials and curves say."""

import numpy as np
import pytest
from sklearn.datasets import make_classification

import schuss
from schuss.engines.training import Curves
from schuss.report.tuning import tunings
from schuss.study.profiles import profile
from schuss.tasks.metrics import is_constant
from schuss.tasks.runs import Outcome

FEW = {"splits": 3, "seeds": 2}
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 4))


def found(source, **options):
    return {each["kind"]: each for each in schuss.compare(source, **FEW | options).to_dict()["diagnoses"]}


def assert_stuck_until_initialised_soundly(source, **options):
    options |= {"hidden": [16] * 5, "optimizers": "sgd,adam", "batch_size": 8, "trials": 4}
    stuck = found(source, init="small-uniform", **options)["constant"]
    assert stuck["optimizers"] == ["sgd"]
    assert "predicts the majority class" in stuck["text"]
    assert "it is small-uniform here, so try --init he" in stuck["text"]
    assert "constant" not in found(source, init="he", **options)


def test_fatima_s_stuck_sgd_is_traced_to_the_initialisation(real_table):
    assert_stuck_until_initialised_soundly(real_table("titanic_cs109.csv"), target="Survived")


def test_so_is_the_same_fault_on_other_data():
    assert_stuck_until_initialised_soundly("breast-cancer")


def test_a_sound_study_has_no_diagnosis():
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + RANDOM.normal(0, 0.5, 600)
    assert found((X, y), optimizers="adamw-ema", hidden=32, trials=1, epochs=2000) == {}


def test_overfitting_is_named():
    noisy = make_classification(200, 30, flip_y=0.3, random_state=0)
    assert found(noisy, optimizers="adam,sgd", trials=1)["overfits"]["optimizers"] == ["adam"]


def test_divergence_and_too_few_epochs_are_named():
    wild = schuss.rule(lambda w, g, state, lr=50.0: w - lr * g)
    diagnoses = found("diabetes", optimizers={"wild": wild, "adam": "adam"}, trials=1, epochs=4)
    assert (diagnoses["diverged"]["optimizers"], diagnoses["unfinished"]["optimizers"]) == (["wild"], ["adam"])


@pytest.mark.parametrize(("rate", "kind"), [(1e-5, "upper edge"), (100.0, "lower edge")])
def test_a_best_setting_on_the_edge_is_named(rate, kind):
    normalised = schuss.rule(lambda w, g, state, lr=rate: w - lr * schuss.ops.sign(g))
    assert found("diabetes", optimizers={"sign": normalised}, hidden=(), epochs=8)[kind]["optimizers"] == ["sign"]


@pytest.mark.parametrize(
    ("y", "winner"), [(X @ [1, 2, 3, 4], "linear"), (np.floor(3 * X[:, 0]) % 2 + X[:, 1] / 50, "boosting")]
)
def test_a_better_baseline_is_named(y, winner):
    result = schuss.compare((X, y), optimizers="adam", trials=1, epochs=20)
    assert "so use that" in next(d["text"] for d in result.to_dict()["diagnoses"] if d["kind"] == f"beaten by {winner}")
    assert "beats every network here" in result.to_dict()["recommendation"]["why"]


def test_the_safe_rates_end_below_the_stability_limit():
    """On whitened rows the loss's curvature is 2, so gradient descent is stable below a rate of 1."""
    rule = schuss.rule(space={"lr": schuss.Range(1e-4, 100)})(lambda w, g, state, lr=0.01: w - lr * g)
    y = X @ [1, 2, 3, 4] + RANDOM.normal(0, 3, 600)
    result = schuss.compare((X, y), optimizers=rule, hidden=(), batch_size=1000, trials=24, epochs=50)
    [tuning] = tunings(result.study, result.verdict)
    low, high = tuning.safe.ends
    assert 0.01 < low < 0.1 < 0.4 < high < 1
    assert low <= result.verdict.recommendation.params["lr"] <= high
    assert "*" not in str(tuning.safe)


def test_a_safe_range_that_ends_with_the_search_is_marked():
    field = [schuss.search("adam", lr=schuss.Range(0.02, 0.2))]
    result = schuss.compare((X, X[:, 0] + RANDOM.normal(0, 3, 600)), optimizers=field, hidden=(), trials=6, **FEW)
    assert str(tunings(result.study, result.verdict)[0].safe).partition(" to ")[0] == "0.02*"
    assert "* The search tried no rate beyond" in result.report().read_text()


def test_a_good_model_of_a_rare_class_is_not_called_constant():
    x = RANDOM.normal(size=(4000, 2))
    y = RANDOM.random(4000) < 0.04 * (x[:, 0] > 0.6)
    assert "constant" not in found((x, y), optimizers="adam", trials=1, hidden=8, epochs=30)
    assert not is_constant("regression", np.zeros((9, 1)), np.zeros(9))  # a solved equation's residuals


def test_where_nothing_can_be_learnt_the_initialisation_is_not_blamed():
    options = {"optimizers": "sgd", "trials": 1, "hidden": [8] * 3, "init": "small-uniform", "epochs": 5}
    assert "may say nothing about the target" in found((X, RANDOM.normal(size=600)), **options)["constant"]["text"]


def test_a_profile_takes_medians_and_the_first_arrival_at_the_target():
    def run(losses):
        steps, losses = 10 * np.arange(1, len(losses) + 1), np.array(losses, float)
        curves = Curves(steps, 1 / steps, losses, losses, losses, np.ones((len(steps), 8)))
        return Outcome(steps[-1], False, 0, seconds=steps[-1] / 100), curves, 2.0

    result = profile([run([5, 2, 3]), run([6, 4, 1, 2]), run([7, 6, 5, 4, 3])], limit=50)
    assert result.steps.tolist() == [10, 20, 30, 40]
    assert result.bands["validation_loss"][1].tolist() == [6, 4, 3, 3]
    summary = (result.reached, result.steps_to_target, result.seconds_to_target, result.overfit, result.unfinished)
    assert summary == pytest.approx((2 / 3, 25, 0.25, 0.5, 1 / 3))

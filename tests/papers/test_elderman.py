"""Experiments B to P, and entering other optimizers."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import schuss
from schuss.engines.training import Training
from schuss.papers import load, reproduce_elderman
from schuss.papers.elderman.experiments import EXPERIMENTS


@schuss.rule
def sign_descent(w, g, state, *, lr=1e-5):
    return w - lr * schuss.ops.sign(g)


def needs(folder):
    if not any(Path(os.environ.get("SCHUSS_DATA", ""), folder).glob("*")):
        pytest.skip(f"needs {folder} in the folder that SCHUSS_DATA names")


@pytest.mark.parametrize(
    ("key", "optimizers"),
    [
        ("B", "momentum,adagrad,rmsprop,lp-namsgrad"),
        ("C", "handbrake,abs-adam,lada-adam"),
        ("D", "adam,lp-nadam,adamax,lp-rmsprop"),
        ("E", "adadelta,exp-adam,amsgrad,lp-adam,nadamax"),
    ],
)
def test_xor_has_the_thesis_s_speeds_and_rates_of_convergence(key, optimizers):
    for line in reproduce_elderman([key], optimizers=optimizers).measurements[key].lines:
        # Means are heavy-tailed, and these rows are among those whose published spread shows little of a tail.
        assert np.nanmedian(line.by_run) == pytest.approx(line.figures["steps"].published, rel=0.25), line.label
        assert line.figures["converged"].value == pytest.approx(line.figures["converged"].published, abs=10)


@pytest.mark.parametrize("key", [*"FGHIJKLMN", *(pytest.param(key, marks=pytest.mark.slow) for key in "OP")])
def test_an_image_experiment_learns_in_a_few_steps_and_says_that_it_is_shortened(key, monkeypatch):
    from schuss.tasks import images

    def first_and_last(name, whole=images.load_images):
        images, kept = whole(name), np.r_[:4096, -500:0]
        return type(images)(
            images.values[kept], images.labels[kept], 500, images.scale, images.shift, images.classes, ""
        )

    needs("mnist" if key in "FHIN" else "cifar-10-batches-bin")
    monkeypatch.setattr(images, "load_images", first_and_last)
    result = reproduce_elderman([key], optimizers="lada-adam", runs=1, epochs=2, jobs=1)
    [row], [line] = result.to_dict()[key], result.measurements[key].lines
    assert line.epochs == (1, 2)
    assert line.curves["training_loss"][1] < line.curves["training_loss"][0]
    assert row["columns"]["test_accuracy"] > 20
    assert np.all(line.curves["mean of |Δw|"] > 0)
    assert (row["full_protocol"], row["agrees"]) == (False, None)
    assert "NOT THE FULL PROTOCOL" in repr(result)
    assert ("scored once an epoch" in repr(result)) == (key not in "FHIN")


@pytest.mark.parametrize("key", "FN")
def test_all_training_images_are_trained_on_and_the_test_set_is_watched(key):
    needs("mnist")
    workload = EXPERIMENTS[key].workload("cpu")
    watched = workload.data(0).validation.y if key == "F" else workload.sets(0, Training()).validation
    assert (workload.cost.training_rows, len(watched)) == (60_000, 10_000)


def test_a_researcher_s_rule_is_tuned_and_takes_its_place():
    result = reproduce_elderman(["E"], optimizers=["thesis", sign_descent], runs=10, trials=8)
    rows = {row["optimizer"]: row for row in result.to_dict()["E"]}
    own = rows["sign-descent"]
    assert len(rows) == 30
    assert (own["trials"], own["published"], own["agrees"]) == (8, None, None)
    assert own["params"]["lr"] > 1e-3
    assert own["place"] == 1 + sum(row["measured"] < own["measured"] for row in rows.values() if row["measured"])
    assert sum(row["points"] or 0 for row in rows.values()) == 13 * 14 / 2
    assert (rows["adam"]["trials"], rows["adam"]["params"]["lr"]) == (0, 0.05)


def test_tuning_gives_equal_budgets_and_leaves_appendix_a_aside():
    rows = reproduce_elderman(["E"], optimizers="adam,sgd", tune=True, runs=10, trials=8).to_dict()["E"]
    assert [(row["trials"], row["agrees"]) for row in rows] == [(8, None)] * 2
    assert rows[0]["params"]["lr"] not in (0.05, 1e-3)
    assert rows[0]["measured"] < 100


def test_another_bias_correction_is_not_shown_as_the_thesis_s_protocol():
    usual, exact = (
        reproduce_elderman(["E"], optimizers="lp-adam", bias_correction=each).to_dict()["E"][0]
        for each in (None, "exact")
    )
    assert (exact["params"]["bias_correction"], exact["full_protocol"], exact["agrees"]) == ("exact", False, None)
    assert exact["measured"] != usual["measured"]


def test_a_folder_gathers_parts_and_never_repeats_a_run(tmp_path, monkeypatch):
    options = {"optimizers": "adam,nadam", "runs": 5, "out": tmp_path}
    parts = [reproduce_elderman([key], **options).to_dict() for key in "DE"]
    assert parts[0]["D"][0]["measured"] != parts[1]["E"][0]["measured"]
    assert load(tmp_path).to_dict() == parts[0] | parts[1]
    monkeypatch.delattr("schuss.engines.compiled.train")
    assert reproduce_elderman(["e", "d"], **options).to_dict() == parts[0] | parts[1]


def test_tasks_with_the_same_settings_do_not_share_runs(tmp_path):
    """B and D differ only in batch norm, and give Adam the same rate."""
    found = reproduce_elderman("B D", optimizers="adam", runs=5, epochs=3000, out=tmp_path).to_dict()
    assert found["B"][0]["measured"] > 3 * found["D"][0]["measured"]


def test_the_manual_s_example_runs(capsys):
    manual = (Path(__file__).parents[2] / "docs" / "papers.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    assert "cube-adam" in capsys.readouterr().out

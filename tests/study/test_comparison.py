"""Whole comparisons, on real runs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_diabetes, make_classification

import schuss
from schuss.data.tables import draw_split, load_table
from schuss.engines.training import COLUMNS
from schuss.rules.catalogue import find
from schuss.study.field import default_field
from schuss.tasks.dense import DenseWorkload
from schuss.tasks.loading import workload_for
from schuss.tasks.outcomes import optimism
from schuss.tasks.runs import Run

QUICK = {"trials": 4, "splits": 3, "seeds": 2, "epochs": 10, "hidden": (8,)}


def by_label(result):
    return {line["optimizer"]: line for line in result.to_dict()["ranking"]}


@pytest.mark.parametrize(
    "plan",
    [pytest.param({}, marks=pytest.mark.slow), {"trials": 3, "splits": 5, "seeds": 1}],
    ids=["default", "small and equal"],
)
def test_copies_of_one_optimizer_are_tied(plan, monkeypatch):
    monkeypatch.setattr("schuss.study.comparison.caution_for", lambda _: 0)  # or most would keep the same start
    separated = different = 0
    for seed in range(10):
        data = make_classification(300, 8, flip_y=0.2, random_state=seed)
        table = schuss.compare(data, optimizers="a=adam,b=adam,c=adam", hidden=16, seed=seed, **plan).table
        different += table.score.nunique() == 3  # each had trials of its own
        separated += not table.tied_with_best.all()
    assert (separated, different > 5) == (0, True)


def test_sgd_at_its_default_rate_is_separated():
    ranking = by_label(schuss.compare("diabetes", optimizers="adam,sgd", trials=1, epochs=20))
    assert not ranking["sgd"]["tied_with_best"]
    assert ranking["sgd"]["gain"][2] < 0
    assert ranking["adam"]["gain"] == [0, 0, 0]


@pytest.mark.slow
def test_the_default_comparison_on_titanic(real_table):
    found = schuss.compare(real_table("titanic_kaggle_train.csv"), target="Survived").to_dict()
    assert (found["problem"], found["rows"], found["metric"]) == ("binary", 891, "log_loss")
    assert [found["columns"][name] for name in ("Age", "Sex", "Name")] == ["number", "category", "ignored: free text"]
    assert {line["optimizer"] for line in found["ranking"]} == set(default_field())
    assert found["baselines"]["constant"] == pytest.approx(0.666, abs=0.01)  # the entropy of 342 in 891
    assert all(0.38 < line["score"] < 0.5 for line in [*found["ranking"], found["recommendation"]])


def test_a_split_s_test_rows_change_nothing_fitted_or_selected(monkeypatch, tmp_path):
    table = load_table("diabetes")
    test = draw_split(table, 0, 0).test

    def spoiled(values):
        values = values.copy()
        values[test] = np.where(np.arange(len(test)) % 3, 1e6, -5.0)
        return values

    features = tuple(replace(column, values=spoiled(column.values)) for column in table.features)
    other = replace(table, features=features, target=spoiled(table.target))

    def first_split(table, folder):
        monkeypatch.setattr("schuss.tasks.loading.load_table", lambda *_, **__: table)
        options = QUICK | {"trials": 8, "out": tmp_path / folder}
        split = schuss.compare("diabetes", optimizers="adamw,sgd,muon", **options).study.splits[0]
        finalists = [*split.tuned, split.reference]
        chosen = [
            (f.label, f.point, [replace(o, test_score=0, test_influence=None) for o in f.outcomes]) for f in finalists
        ]
        return (chosen, split.trials), {outcome.test_score for each in finalists for outcome in each.outcomes}

    (chosen, scores), (other_chosen, other_scores) = first_split(table, "a"), first_split(other, "b")
    assert chosen == other_chosen
    assert scores.isdisjoint(other_scores)


def test_final_runs_share_seeds_that_tuning_never_used(monkeypatch):
    runs, run = [], DenseWorkload.train
    monkeypatch.setattr(DenseWorkload, "train", lambda self, group, _: runs.extend(group) or run(self, group))
    schuss.compare("iris", optimizers="adam,sgd", **QUICK)
    finals = [{r.seed for r in runs if r.final and r.rule is find(name)} for name in ("adam", "sgd")]
    assert finals[0] == finals[1]
    assert len(finals[0]) == 6
    assert finals[0].isdisjoint(r.seed for r in runs if not r.final)


def test_if_every_run_diverges_there_is_no_winner():
    wild = schuss.rule(lambda w, g, state, lr=1e20: w - lr * g)
    result = schuss.compare("diabetes", optimizers={"a": wild, "b": wild}, **QUICK)
    found = result.to_dict()
    assert found["recommendation"] is None
    assert "no winner" in repr(result)
    assert "there is no winner.</h1>" in result.report().read_text()
    for line in found["ranking"]:
        assert (line["diverged"], line["tied_with_best"]) == (1, False)
        assert line["score"] == pytest.approx(found["baselines"]["constant"])
    with pytest.raises(schuss.InputError, match="no winner"):
        result.optimizer([])


def test_a_rule_of_your_own_is_compared_on_the_compiled_engine():
    examples = Path(__file__).parents[2] / "examples"
    own = f"{examples}/look_ahead.py:look_ahead_handbrake,cube={examples}/cube_history.py:cube_adam"
    result = schuss.compare("wine", optimizers=f"{own},lp-adam", **QUICK | {"trials": 1, "epochs": 60})
    scores = {label: line["score"] for label, line in by_label(result).items()}
    assert scores["cube"] == pytest.approx(scores["lp-adam"], rel=1e-3)
    assert scores["look-ahead-handbrake"] < 0.5 * result.verdict.baselines["constant"]
    assert type(result.optimizer(torch.nn.Linear(1, 1), "cube")).__name__ == "CubeAdam"


def test_an_optimizer_s_result_does_not_depend_on_the_others(tmp_path):
    alone, among = (
        by_label(schuss.compare("wine", optimizers=names, out=tmp_path / names, **QUICK))
        for names in ("muon", "sgd,muon")
    )
    assert (alone["muon"]["score"], alone["muon"]["params"]) == (among["muon"]["score"], among["muon"]["params"])


def test_a_file_a_frame_and_arrays_give_the_same_ranking(tmp_path):
    x, y = load_diabetes(return_X_y=True, scaled=False)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    frame.to_csv(tmp_path / "table.tsv", sep="\t", index=False)
    sources = [((x, y), None), (frame, "y"), (tmp_path / "table.tsv", "y")]
    first, *others = (
        by_label(schuss.compare(source, target, optimizers=["adam"], out=tmp_path / str(at), **QUICK))
        for at, (source, target) in enumerate(sources)
    )
    assert others == [first, first]


def test_regression_scores_are_in_the_target_s_units():
    x, y = load_diabetes(return_X_y=True)
    plain, scaled = (schuss.compare((x, each), optimizers="adam", **QUICK).to_dict() for each in (y, 1024 * y + 5))
    assert plain["baselines"]["constant"] == pytest.approx(y.var(), rel=0.2)
    assert scaled["reference"]["score"] == pytest.approx(1024**2 * plain["reference"]["score"], rel=1e-4)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)])
def test_validation_rows_without_a_mistake_do_not_select_an_overconfident_model(seed):
    found = schuss.compare("wine", optimizers="adagrad,rmsprop,adam", hidden=16, splits=10, seed=seed).to_dict()
    assert max(line["score"] for line in [*found["ranking"], found["recommendation"]]) < 2 * found["reference"]["score"]


def test_the_starting_decay_does_not_wipe_out_a_tiny_table_s_network():
    result = schuss.compare("iris", optimizers="adamw,normuon", hidden=(64, 64), budget=8, splits=4)
    assert result.table.score.max() < 0.25  # guessing gives ln 3


def test_a_run_is_not_judged_by_one_lucky_validation():
    def history(losses):
        return np.tile(np.transpose([losses]), COLUMNS)

    steady, lucky = history([0.9, 0.5, 0.5, 0.49, 0.5, 0.5, 0.6]), history([0.9, 0.6, 0.55, 0.45, 0.6, 0.55, 0.6])
    assert (0.49 + optimism(steady, 100), 0.45 + optimism(lucky, 100)) == pytest.approx((0.498, 0.55))
    assert optimism(lucky, 60_000) == pytest.approx(0.001)
    assert optimism(history([0.9, 0.5, 0.1]), 100) == 0


def test_every_optimizer_trains():
    [split, _] = schuss.compare(
        "wine", optimizers="all", trials=8, splits=2, seeds=1, epochs=30, hidden=16
    ).study.splits
    runs = {each.label: each.outcomes[0] for each in split.tuned}
    limit = 0.5 * split.baselines["constant"]
    assert [label for label, run in runs.items() if run.diverged or run.validation_loss > limit] == []


def test_the_result_lists_every_run_and_each_can_be_repeated_from_its_row():
    result = schuss.compare("wine", optimizers="sgd,muon", budget=12, splits=2, seeds=2, epochs=5)
    runs, workload = result.runs, workload_for("wine")
    assert len(runs) == result.study.runs
    assert set(runs.stage) == {"network", "search", "final", "reference"}
    assert runs[runs.stage == "final"].groupby("optimizer").test_score.mean()[result.table.optimizer].tolist() == (
        pytest.approx(result.table.score.tolist())
    )
    size = result.study.info.network["hidden"][0] if result.study.info.is_coded else None
    for row in runs[runs.optimizer == "muon"].itertuples():
        settings = (find("muon"), tuple(row.params.items()), row.split, row.seed, row.stage == "final")
        [outcome] = workload.train([Run(*settings, result.study.plan.training, size)])
        assert (outcome.validation_loss, outcome.test_score) == pytest.approx(
            (row.validation_loss, row.test_score), nan_ok=True
        )


def test_test_rows_of_one_class_have_no_auc():
    x = np.random.default_rng(0).normal(size=(400, 3))
    y = np.arange(400) % 100 == 0
    x[y] += 8
    result = schuss.compare((x, y), optimizers="adam", metric="auc", trials=1, splits=10, seeds=1, epochs=1, hidden=2)
    assert result.verdict.baselines["linear"] > 0.99
    assert 1 < len(result.verdict.recommendation.scores) < 10


def test_a_label_that_is_not_text_is_refused():
    with pytest.raises(schuss.InputError, match=r'"a\\udcff" is not valid text'):
        schuss.compare("wine", optimizers="a\udcff=adam", **QUICK)

"""Whole comparisons, on real runs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, make_classification

import schuss
from schuss.engines.training import Training
from schuss.report.words import why
from schuss.rules.catalogue import find
from schuss.rules.settings import Setting
from schuss.study.comparison import measure
from schuss.study.field import DEFAULT_FIELD, Entry, field_of
from schuss.study.metrics import METRICS
from schuss.study.protocol import Protocol
from schuss.study.selection import pick
from schuss.study.table_runner import TableRunner
from schuss.study.verdict import judge
from schuss.tasks.networks import Dense
from schuss.tasks.tables import draw_split, load_table

QUICK = {"trials": 4, "splits": 3, "seeds": 2, "epochs": 10, "hidden": (8,)}


def by_label(result):
    return {line["optimizer"]: line for line in result.to_dict()["ranking"]}


def test_copies_of_one_optimizer_are_tied():
    separated = 0
    for seed in range(10):
        data = make_classification(300, 8, flip_y=0.2, random_state=seed)
        table = schuss.compare(data, optimizers="a=adam,b=adam,c=adam", hidden=16, seed=seed).table
        assert table.score.nunique() == 3  # each had a search of its own
        separated += not table.tied_with_best.all()
    assert separated == 0


def test_sgd_at_its_default_rate_is_separated():
    ranking = by_label(schuss.compare("diabetes", optimizers="adam,sgd", trials=1, epochs=20))
    assert not ranking["sgd"]["tied_with_best"]
    assert ranking["sgd"]["gain"][2] < 0
    assert ranking["adam"]["gain"] == [0, 0, 0]


def test_the_default_comparison_on_titanic(real_table):
    found = schuss.compare(real_table("titanic_kaggle_train.csv"), target="Survived").to_dict()
    assert (found["problem"], found["rows"], found["metric"]) == ("binary", 891, "log_loss")
    assert [found["columns"][name] for name in ("Age", "Sex", "Name")] == ["number", "category", "ignored: free text"]
    assert {line["optimizer"] for line in found["ranking"]} == set(DEFAULT_FIELD)
    assert found["baselines"]["constant"] == pytest.approx(0.666, abs=0.01)  # the entropy of 342 in 891
    assert all(0.38 < line["score"] < 0.5 for line in [*found["ranking"], found["recommendation"]])


def test_a_split_s_test_rows_change_nothing_fitted_or_selected():
    table = load_table("diabetes")
    test = draw_split(table, 0, 0).test

    def spoiled(values):
        values = values.copy()
        values[test] = np.where(np.arange(len(test)) % 3, 1e6, -5.0)
        return values

    features = tuple(replace(column, values=spoiled(column.values)) for column in table.features)
    other = replace(table, features=features, target=spoiled(table.target))

    def first_split(table):
        runner = TableRunner(table, Dense((8,)), Training(10), METRICS["mse"], 0)
        split = measure(runner, field_of("adamw,sgd,muon"), Protocol(8, 1, 2), 2).splits[0]
        finalists = [*split.tuned, split.reference, pick(split)]
        chosen = [(f.entry, f.point, [replace(o, test_score=0) for o in f.outcomes]) for f in finalists]
        return chosen, {outcome.test_score for each in finalists for outcome in each.outcomes}

    (chosen, scores), (other_chosen, other_scores) = first_split(table), first_split(other)
    assert chosen == other_chosen
    assert scores.isdisjoint(other_scores)


def test_final_runs_share_seeds_that_tuning_never_used():
    runner, runs = TableRunner(load_table("iris"), Dense((4,)), Training(2), METRICS["log_loss"], 0), []
    run = runner.run
    runner.run = lambda each: runs.append(each) or run(each)
    measure(runner, field_of("adam,sgd"), Protocol(4, 2, 3), 1)
    finals = [{r.seed for r in runs if r.final and r.rule is find(name)} for name in ("adam", "sgd")]
    assert finals[0] == finals[1]
    assert len(finals[0]) == 6
    assert finals[0].isdisjoint(r.seed for r in runs if not r.final)


def test_if_every_run_diverges_there_is_no_winner():
    sgd = find("sgd")
    wild = replace(sgd, settings={**sgd.settings, "lr": Setting(1e20, float)})
    runner = TableRunner(load_table("diabetes"), Dense(), Training(), METRICS["mse"], 0)
    verdict = judge(measure(runner, [Entry("a", wild), Entry("b", wild)], Protocol(1, 3, 2), 2), False)
    assert verdict.recommendation is None
    assert "no winner" in why(verdict)
    for standing in verdict.ranking:
        assert (standing.diverged, standing.tied_with_best) == (1, False)
        assert standing.score == pytest.approx(verdict.baselines["constant"])


def test_an_optimizer_s_result_does_not_depend_on_the_others():
    alone, among = (by_label(schuss.compare("wine", optimizers=names, **QUICK)) for names in ("muon", "sgd,muon"))
    assert (alone["muon"]["score"], alone["muon"]["params"]) == (among["muon"]["score"], among["muon"]["params"])


def test_a_file_a_frame_and_arrays_give_the_same_ranking(tmp_path):
    x, y = load_diabetes(return_X_y=True, scaled=False)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    frame.to_csv(tmp_path / "table.tsv", sep="\t", index=False)
    sources = [((x, y), None), (frame, "y"), (tmp_path / "table.tsv", "y")]
    first, *others = (
        by_label(schuss.compare(source, target, optimizers=["adam"], **QUICK)) for source, target in sources
    )
    assert others == [first, first]


def test_regression_scores_are_in_the_target_s_units():
    x, y = load_diabetes(return_X_y=True)
    plain, scaled = (schuss.compare((x, each), optimizers="adam", **QUICK).to_dict() for each in (y, 1024 * y + 5))
    assert plain["baselines"]["constant"] == pytest.approx(y.var(), rel=0.2)
    assert scaled["reference"]["score"] == pytest.approx(1024**2 * plain["reference"]["score"], rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_validation_rows_without_a_mistake_do_not_select_an_overconfident_model(seed):
    found = schuss.compare("wine", optimizers="adagrad,rmsprop,adam", hidden=16, seed=seed).to_dict()
    assert max(line["score"] for line in [*found["ranking"], found["recommendation"]]) < 2 * found["reference"]["score"]


def test_every_optimizer_trains():
    found = schuss.compare("wine", optimizers="all", trials=8, splits=2, seeds=1, epochs=30, hidden=16).to_dict()
    assert [
        line["optimizer"] for line in found["ranking"] if line["score"] > 0.5 * found["baselines"]["constant"]
    ] == []

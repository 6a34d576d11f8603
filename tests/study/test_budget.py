import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import schuss
from schuss.engines.training import Training
from schuss.study.budget import Options, Plan, budget_for, expected_seconds, expected_steps, plan_for, timed_seconds
from schuss.tasks.dense import DenseWorkload
from schuss.tasks.info import Cost


def table(rows):
    return Cost(rows, 5_200, 29_000, 3, 32, compiled=True)


COSTS = st.builds(
    Cost,
    *(st.integers(12, 10**7), st.integers(10, 10**9), st.integers(10, 10**12), st.integers(1, 10**4)),
    *(st.sampled_from([8, 32, 128]), st.booleans()),
)


@pytest.fixture
def runs(monkeypatch):
    seen, train = [], DenseWorkload.train
    monkeypatch.setattr(DenseWorkload, "train", lambda self, group, _: seen.extend(group) or train(self, group))
    return seen


def test_a_small_table_gets_the_full_protocol():
    assert plan_for(Options(), table(535), False) == Plan(None, 20, 1, budget=800)
    assert plan_for(Options(splits=1), table(535), False) == Plan(None, 1, 4, budget=40)


@pytest.mark.parametrize(("rows", "minutes"), [(60_000, 5), (600_000, 10), (6_000_000, 10)])
def test_larger_tables_fit_their_time(rows, minutes):
    cost = replace(table(rows), weights=30_000, flops_per_row=150_000)
    assert 20 * minutes < expected_seconds(plan_for(Options(), cost, False), cost, 8, 2) <= 60 * minutes


@settings(derandomize=True, database=None, max_examples=30)
@given(COSTS)
def test_a_network_s_splits_are_cut_last_and_never_below_five(cost):
    plan = plan_for(Options(), cost, False)
    splits, seeds = (20, 1) if cost.training_rows < 1500 else (10, 1)
    assert 5 <= plan.splits <= splits
    assert plan.splits == splits or expected_steps(plan.training, cost) <= max(1000, 5 * -(-cost.training_rows // 8))
    whole = Plan(None, splits, seeds, training=Training(batch_size=cost.batch_size), budget=40 * splits)
    assert plan_for(Options(minutes=math.inf), cost, False) == whole


@settings(derandomize=True, database=None, max_examples=30)
@given(COSTS, st.sampled_from([None, 5]), st.sampled_from([None, 0.01]))
def test_the_runs_of_the_user_s_model_are_never_changed(cost, trials, minutes):
    plan = plan_for(Options(trials, minutes=minutes), cost, True)
    assert plan.training == Training(batch_size=cost.batch_size)
    assert trials or (16 <= plan.budget <= 50 and plan.finals(9) < 20)


@settings(derandomize=True, database=None, max_examples=30)
@given(COSTS, st.booleans())
def test_what_the_user_asks_for_is_kept(cost, is_own):
    options = Options(trials=7, splits=11, seeds=4, epochs=9, batch_size=5)
    assert plan_for(options, cost, is_own) == Plan(7, 11, 4, training=Training(9, 5))
    plan = plan_for(replace(options, trials=None, budget=333), cost, is_own)
    assert (plan.budget, plan.splits, plan.seeds, plan.training) == (333, 11, 4, Training(9, 5))


def test_the_budget_for_a_time_is_the_largest_that_fits():
    plan, seconds = Plan(None, 1, 4, finalists=3), [2, 2.5, 3, 3.5, 5, 5.5, 1, 1.5]
    budget = budget_for(plan, seconds, 2, 3)
    assert (
        timed_seconds(replace(plan, budget=budget), seconds, 2)
        <= 180
        < timed_seconds(replace(plan, budget=budget + 1), seconds, 2)
    )


def test_a_larger_budget_reuses_every_trial_and_the_jobs_change_nothing(runs, tmp_path):
    options = {"optimizers": "sgd,muon", "steps": 100, "splits": 2, "seeds": 1, "hidden": 8}
    schuss.compare("diabetes", budget=20, out=tmp_path / "a", **options)
    smaller = [run for run in runs if not run.final]
    assert 18 <= sum(run.training.steps for run in smaller) / 100 <= 20
    assert {(run.rule.name, run.training.steps) for run in runs if run.final} == {
        (name, 100) for name in ("sgd", "muon", "adam", "adamw")
    }
    runs.clear()
    grown = schuss.compare("diabetes", budget=32, out=tmp_path / "a", **options).to_dict()
    assert [run.training.steps for run in runs if not run.final] == [100] * 12
    assert schuss.compare("diabetes", budget=32, out=tmp_path / "b", jobs=1, **options).to_dict() == grown
    assert {line["optimizer"] for line in grown["ranking"]} == {"sgd", "muon"}
    gain = grown["recommendation"]["gain_over_adamw"][1]
    assert gain == pytest.approx(1 - grown["recommendation"]["score"] / grown["tuned_adamw"])


def test_a_tiny_budget_tries_fewer_of_the_default_optimizers(runs):
    tried = set(schuss.compare("diabetes", budget=3, epochs=5, hidden=8).table.optimizer)
    assert (len(tried), "adamw" in tried, sum(not run.final for run in runs)) == (3, True, 3)


def test_trials_give_every_optimizer_the_same_full_runs(runs):
    schuss.compare("diabetes", optimizers="sgd,adamw,muon", steps=100, trials=6, splits=2, seeds=1, hidden=8)
    trials = [(run.rule.name, run.split, run.training.steps) for run in runs if not run.final]
    assert sorted(trials) == [
        (name, split, 100) for name in ("adamw", "muon", "sgd") for split in (0, 1) for _ in range(6)
    ]


def test_minutes_print_the_options_that_repeat_the_study(capsys, tmp_path):
    options = {"optimizers": "sgd,adamw", "epochs": 20, "hidden": 8}
    timed = schuss.compare("diabetes", minutes=0.001, **options).to_dict()
    words = capsys.readouterr().err.partition("To repeat this study, give ")[2].partition(".\n")[0].split()
    printed = {name.removeprefix("--"): int(value) for name, value in zip(words[::2], words[1::2], strict=True)}
    assert schuss.compare("diabetes", out=tmp_path / "again", **printed, **options).to_dict() == timed


def test_a_long_study_says_how_to_shrink_it_and_asks_first(runs, capsys, tmp_path):
    with pytest.raises(schuss.InputError, match="not started"):
        schuss.compare("diabetes", steps=10**8, confirm=lambda: False, out=tmp_path)
    assert (runs, "with --for-steps for the real length" in capsys.readouterr().err) == ([], True)
    assert schuss.compare("diabetes", optimizers="sgd", steps=5, trials=1, splits=2, out=tmp_path).folder == tmp_path


@settings(derandomize=True, database=None, max_examples=30)
@given(COSTS, st.booleans(), st.sampled_from([0.01, 3, 100]))
def test_minutes_change_nothing_but_the_budget_the_splits_and_the_seeds(cost, is_own, minutes):
    plan = plan_for(Options(minutes=minutes), cost, is_own)
    assert plan_for(Options(budget=plan.budget, splits=plan.splits, seeds=plan.seeds), cost, is_own) == plan


@pytest.mark.parametrize("is_own", [False, True])
def test_the_default_budget_grows_with_a_large_field(is_own):
    plan = plan_for(Options(), table(535), is_own, 56)
    assert plan.budget >= 2 * 56 * plan.splits


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 2, "optimizers": "sgd,muon"}, "give at least 3"),
        ({"budget": 9, "trials": 2}, "leave one out"),
        ({"budget": 9, "minutes": 2}, "leave one out"),
        ({"equal": "time"}, "give --steps"),
        ({"equal": "money"}, "steps or time"),
        ({"for_steps": 9}, "give --steps"),
        ({"for_size": 9}, "give --sizes"),
        ({"sizes": "8,16"}, "give --for-size"),
        ({"sizes": "8,big", "for_size": 9}, "not 'big'"),
        ({"sizes": [8], "for_size": 9}, "--sizes is for a Task"),
        ({"check": True}, "--for-size or --for-steps"),
        ({"optimizers": schuss.search("adamw", warmup=0.1)}, "give --steps"),
    ],
)
def test_options_that_do_not_fit_together_are_refused(options, message):
    with pytest.raises(schuss.InputError, match=message):
        schuss.compare("iris", **options)

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import schuss
from schuss.study.budget import Options, Plan, expected_seconds, plan_for
from schuss.tasks.dense import DenseWorkload
from schuss.tasks.info import Cost


def table(rows):
    return Cost(rows, 5_200, 29_000, 3, 32, compiled=True)


COSTS = st.builds(
    Cost,
    *(st.integers(12, 10**7), st.integers(10, 10**9), st.integers(10, 10**12), st.integers(1, 10**4)),
    *(st.sampled_from([8, 32, 128]), st.booleans()),
)


def test_a_small_table_gets_the_full_protocol():
    assert plan_for(Options(), table(535)) == Plan()


@pytest.mark.parametrize(("rows", "minutes"), [(12_000, 5), (60_000, 5), (600_000, 10), (6_000_000, 10)])
def test_larger_tables_fit_their_time(rows, minutes):
    plan = plan_for(Options(), table(rows))
    assert 30 * minutes < expected_seconds(plan, table(rows), 14, 2) <= 60 * minutes


@settings(derandomize=True, database=None)
@given(COSTS)
def test_splits_are_cut_last_and_never_below_five(cost):
    plan = plan_for(Options(), cost)
    assert plan.splits >= 5
    assert plan.trials == 12
    assert plan.splits == 10 or (plan.seeds == 1 and plan.race_steps)
    assert plan_for(Options(minutes=math.inf), cost) == Plan(
        training=plan_for(Options(minutes=math.inf), cost).training
    )


@settings(derandomize=True, database=None)
@given(COSTS)
def test_what_the_user_asks_for_is_kept(cost):
    plan = plan_for(Options(trials=7, splits=11, seeds=4, epochs=9, batch_size=5), cost)
    assert (plan.trials, plan.splits, plan.seeds) == (7, 11, 4)
    assert (plan.training.epochs, plan.training.batch_size, plan.training.max_steps) == (9, 5, None)


def test_a_race_reruns_the_best_quarter_of_the_trials_in_full(monkeypatch):
    seen, run = [], DenseWorkload.train
    monkeypatch.setattr(DenseWorkload, "train", lambda self, group, _: seen.extend(group) or run(self, group))
    study = schuss.compare("diabetes", optimizers="sgd", splits=2, epochs=40, minutes=1e-9).study
    first = [each for each in seen if each.split == 0 and not each.final]
    short, full = ([each.point for each in first if each.training.max_steps == cap] for cap in (90, None))
    best = sorted(study.splits[0].trials[0], key=lambda trial: (trial.diverged, trial.validation_loss))[:3]
    assert len(short) == 12
    assert set(full) == {trial.point for trial in best}
    assert study.splits[0].tuned[0].point in full

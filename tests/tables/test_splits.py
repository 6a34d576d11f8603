import numpy as np
import pandas as pd
import pytest

from schuss.data.tables import draw_split, load_table


def parts(table, seed=0, index=0):
    split = draw_split(table, seed, index)
    return split.train, split.validation, split.test


def test_classes_are_split_60_20_20():
    y = np.repeat([0, 1, 2, 3], [700, 250, 49, 1])
    table = load_table((np.random.default_rng(0).normal(size=(1000, 2)), y))
    for index in range(10):
        drawn = parts(table, index=index)
        assert 999 in drawn[0]
        for rows, share in zip(drawn, (0.6, 0.2, 0.2), strict=True):
            assert np.abs(np.bincount(y[rows], minlength=4) - share * np.bincount(y)).max() <= 1


def test_a_split_depends_on_its_seed_and_index_alone(orders):
    table = load_table(orders, target="visits")
    tests = {(seed, index): tuple(parts(table, seed, index)[2]) for seed in range(3) for index in range(20)}
    assert len(set(tests.values())) == 60
    assert set().union(*tests.values()) == set(range(120))
    assert tuple(parts(table, 2, 7)[2]) == tests[2, 7]


@pytest.mark.parametrize(("copies", "together"), [(2, True), (3, False)])
def test_identical_features_stay_together_unless_most_rows_repeat(orders, copies, together):
    frame = pd.concat([orders] * copies).assign(id=np.arange(120 * copies))
    frame["paid"] = np.random.default_rng(0).permutation(frame.paid.to_numpy(copy=True))
    originals = sum(len(set(rows % 120)) for rows in parts(load_table(frame, target="paid")))
    assert (originals == 120) == together


@pytest.mark.parametrize("seed", range(15))
def test_lopsided_groups_and_times_give_three_parts(seed):
    rng = np.random.default_rng(seed)
    key = rng.permutation(np.repeat(np.arange(5 + seed), 1 + rng.lognormal(2, 1.5, 5 + seed).astype(int)))
    key = np.append(key, [key[0]] * 20)
    frame = pd.DataFrame({"key": key, "x": rng.normal(size=len(key)), "y": np.arange(len(key)) % 7})
    grouped, timed = load_table(frame, target="y", group="key"), load_table(frame, target="y", time="key")
    assert grouped.columns["key"] == "ignored: groups the rows"
    for index in range(10):
        drawn = parts(grouped, seed, index)
        assert min(map(len, drawn)) > 0
        assert sorted(np.concatenate(drawn)) == list(range(len(key)))
        assert sum(len(set(key[rows])) for rows in drawn) == 5 + seed
        train, validation, test = (key[rows] for rows in parts(timed, seed, index))
        assert train.max() < validation.min() <= validation.max() < test.min()


def test_long_group_numbers_stay_distinct(orders, load_text):
    frame = orders.assign(account=10**18 + np.arange(120) % 12)
    for table in (
        load_table(frame, target="paid", group="account"),
        load_text(frame.to_csv(), group="account"),
    ):
        assert len(set(table.division.blocks)) == 12


def test_time_splits_test_different_periods_the_last_first(orders):
    table = load_table(orders, target="paid", time="day")
    ends = [orders.day[parts(table, index=index)[2]].max() for index in range(10)]
    assert ends[0] == orders.day.max()
    assert len(set(ends)) == 10

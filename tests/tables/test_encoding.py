import numpy as np
import pandas as pd
import pytest

from schuss.data.tables import Split, draw_split, encode, load_table

SPLIT = Split(np.arange(72), np.arange(72, 96), np.arange(96, 120))


def encoded(frame, target="paid"):
    return encode(load_table(frame, target=target), SPLIT)


@pytest.mark.parametrize("target", ["paid", "visits"])
@pytest.mark.parametrize(("first", "unchanged"), [(72, ["train"]), (96, ["train", "validation"])])
def test_held_out_rows_change_nothing_fitted(orders, target, first, unchanged):
    changed = orders.copy()
    changed.loc[first:, ["amount", "city", "visits", "paid"]] = [1e30, "Aachen", 10**9, "no"]
    changed.loc[first + 5 :, ["member", "day"]] = [None, pd.Timestamp("1950-01-01 13:00")]
    changed.loc[first + 9 :, ["amount", "day"]] = [np.nan, pd.NaT]
    before, after = encoded(orders, target), encoded(changed, target)
    for name in unchanged:
        np.testing.assert_array_equal(getattr(before, name).x, getattr(after, name).x)
        np.testing.assert_array_equal(getattr(before, name).y, getattr(after, name).y)
    assert not np.array_equal(before.test.x, after.test.x)
    assert np.abs(after.test.x).max() <= 8


def test_arrays_and_the_targets_units(orders):
    table = load_table(orders, target="visits")
    split = draw_split(table, 0, 0)
    arrays = encode(table, split)
    for name in ("train", "validation", "test"):
        part = getattr(arrays, name)
        assert part.x.flags.c_contiguous
        assert part.x.dtype == part.y.dtype == np.float32
        original = part.y * arrays.target_scale + arrays.target_shift
        np.testing.assert_allclose(original, orders.visits[getattr(split, name)], atol=0.01)
    assert (arrays.train.y.mean(), arrays.train.y.std()) == pytest.approx((0, 1), abs=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e100])
def test_an_ordinary_column_is_standardised(orders, scale):
    x = encoded(orders[["paid"]].assign(x=orders.visits * scale)).train.x[:, 0]
    known = orders.visits[:72].to_numpy()
    np.testing.assert_allclose(x, (known - known.mean()) / known.std(), atol=1e-5)


@pytest.mark.parametrize("spoil", [lambda z: np.exp(3 * z), lambda z: np.append(1e9, z[1:])])
def test_skew_and_outliers_leave_the_bulk_spread_out(orders, spoil):
    z = np.random.default_rng(0).normal(size=120)
    x = encoded(orders[["paid"]].assign(x=spoil(z))).train.x[1:, 0]
    assert np.corrcoef(x, z[1:72])[0, 1] > 0.97
    assert x.std() > 0.2


def test_rare_and_unseen_categories_share_a_feature(orders):
    labels = ["rare", "scarce", *["one", "two", None] * 39, "unseen"]
    arrays = encoded(orders[["paid"]].assign(x=labels))
    assert arrays.train.x.sum(axis=0).tolist() == [23, 24, 23, 2]
    assert arrays.test.x[-1].tolist() == arrays.train.x[0].tolist() == [0, 0, 0, 1]


def test_blanks_weekends_and_seasons_are_linear_in_the_features(orders):
    x = encoded(orders).train.x
    design = np.column_stack([x, np.ones(72)])
    season = np.cos(2 * np.pi * orders.day.dt.day_of_year / 365.25)
    for fact in (orders.amount.isna(), orders.day.dt.day_of_week >= 5, season):
        wanted = fact[:72].to_numpy(float)
        np.testing.assert_allclose(design @ np.linalg.lstsq(design, wanted)[0], wanted, atol=1e-3)


def test_features_that_are_constant_in_training_leave_one_input(orders):
    assert encoded(orders[["paid"]].assign(x=np.arange(120) // 100)).test.x.tolist() == [[0]] * 24

"""New rows get the features that they would have had among the training rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss, mean_absolute_error

import schuss
from schuss import InputError, Preprocessor
from schuss.tasks.loading import workload_for


def german(frame, path, **options):
    frame.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y", index=False, **options)
    return path


@pytest.fixture
def messy(orders):
    rng = np.random.default_rng(1)
    return orders.assign(
        paid=orders.paid.mask(orders.index % 11 == 2),
        weight=[f"{kilos} kg" if kilos > 3 else "unknown" for kilos in rng.integers(2, 90, 120)],
        store_id=rng.choice([7, 12, 40, 41, 99], 120, p=[0.3, 0.3, 0.3, 0.09, 0.01]),
        grade=rng.choice(np.array(["a", "A", "Good.", "good", None]), 120),
        answer=rng.choice(["Y", "y", "N", "no"], 120),
        founded=rng.integers(1950, 2020, 120),
        depth=rng.choice([-999, 1.5, 2, 30], 120),
        ratio=rng.integers(1000, 9999, 120) / 1000,
    )


OPTIONS = {"target": "paid", "dates": "founded", "missing": -999}


def test_the_arrays_are_the_comparisons(messy):
    data, compared = (
        schuss.prepare(messy, split=3, seed=5, **OPTIONS),
        workload_for(messy, seed=5, **OPTIONS).data(3, 32),
    )
    for name in ("train", "validation", "test"):
        np.testing.assert_array_equal(getattr(data, name).x, getattr(compared, name).x[:])
        np.testing.assert_array_equal(getattr(data, name).y[:, 0], messy.paid[getattr(data.rows, name)] == "yes")


def test_rows_get_the_same_features_in_any_form_and_number(messy, tmp_path):
    data = schuss.prepare(path := german(messy, tmp_path / "all.csv"), **OPTIONS)
    data.preprocessor.save(tmp_path / "saved.json")
    preprocessor, test = Preprocessor.load(tmp_path / "saved.json"), messy.iloc[data.rows.test]
    assert preprocessor == data.preprocessor
    np.testing.assert_array_equal(preprocessor.features(path)[data.rows.test], data.test.x)
    np.testing.assert_array_equal(preprocessor.features(test.iloc[:, ::-1].assign(more=1)), data.test.x)
    test.to_excel(tmp_path / "test.xlsx", index=False)
    np.testing.assert_array_equal(preprocessor.features(tmp_path / "test.xlsx"), data.test.x)
    for at, expected in enumerate(data.test.x):  # one row cannot show its decimal mark, or whether the day is first
        row = test[at : at + 1].drop(columns="paid")
        np.testing.assert_array_equal(preprocessor.features(german(row, tmp_path / "one.csv")), [expected])
        np.testing.assert_array_equal(preprocessor.features(row.to_dict("records")), [expected])
    assert preprocessor.features(test[:0]).shape == (0, len(preprocessor.feature_names))


@pytest.mark.parametrize(
    ("column", "cell", "feature"),
    [
        ("city", " LIMA ", "city: Lima"),
        ("amount", "?", "amount: blank"),
        ("depth", "-999", "depth: blank"),
        ("weight", "unknown", "weight: blank"),
        ("store_id", "12.0", "store_id: 12"),
        ("store_id", 5, "store_id: other"),
        ("store_id", "web", "store_id: other"),
        ("grade", None, "grade: blank"),
        ("day", "2031-03-02", "day: Sunday"),
    ],
)
def test_a_cell_sets_the_feature_of_its_name(messy, column, cell, feature):
    preprocessor = schuss.prepare(messy, **OPTIONS).preprocessor
    [x] = preprocessor.features(messy[:1].assign(**{column: cell}))
    assert x[preprocessor.feature_names.index(feature)] == 1


def test_a_label_that_training_never_had_sets_no_other_label(orders):
    preprocessor = schuss.prepare(orders[["city", "paid"]], "paid").preprocessor
    assert preprocessor.features([{"city": "Oslo"}, {"city": None}, {"city": "Lima"}]).sum(axis=1).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.rename(columns={"visits": "Visit"}), 'no column "visits".*did you mean "Visit"'),
        (lambda f: f.assign(visits="many"), '"many" among its numbers'),
        (lambda f: f.assign(day="soon"), '"soon" among its dates'),
        (lambda f: f.assign(day=45_000), '"45000" among its dates'),
        (lambda f: f.assign(day="01/02/2024"), "the day or the month first"),
        (lambda f: f.assign(weight="20 g"), 'is in "g", but the training rows were in "kg"'),
        (lambda f: f.assign(visits="2k"), "had no unit"),
        (lambda f: f.to_numpy()[:, :5], "taken by position"),
    ],
)
def test_rows_that_do_not_fit_are_refused(messy, change, message):
    with pytest.raises(InputError, match=message):
        schuss.prepare(messy, **OPTIONS).preprocessor.features(change(messy[:3]))


def test_columns_without_names_are_taken_by_position(orders, tmp_path):
    frame = orders[["amount", "paid", "visits"]]
    data = schuss.prepare(german(frame, tmp_path / "all.csv", header=False), 2)
    test = frame.iloc[data.rows.test]
    for rows in (german(test.drop(columns="paid"), tmp_path / "new.csv", header=False), test, test.to_numpy()):
        np.testing.assert_array_equal(data.preprocessor.features(rows), data.test.x)
    x = frame[["amount", "visits"]].to_numpy()
    np.testing.assert_array_equal(schuss.prepare((x, frame.paid)).preprocessor.features(x)[data.rows.test], data.test.x)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [10, 2, 3], [0.5, 1.5], ["b", "1", "a"]], ids=str)
def test_classes_come_back_as_the_users_own(orders, labels):
    y = pd.Series(np.resize(labels, 120))
    data = schuss.prepare(orders.assign(paid=y), "paid")
    outputs = torch.randn(
        24, 1 if len(labels) == 2 else 3, generator=torch.Generator().manual_seed(0), requires_grad=True
    )
    truth, preprocessor = y[data.rows.test], data.preprocessor
    assert preprocessor.classes == tuple(sorted(labels))
    assert data.score(outputs, "accuracy") == np.mean(truth == preprocessor.predictions(outputs))
    assert data.score(outputs) == pytest.approx(
        log_loss(truth.rank(method="dense"), preprocessor.probabilities(outputs))
    )


def test_amounts_come_back_in_their_units(orders):
    data = schuss.prepare(orders, "visits")
    truth, outputs = orders.visits[data.rows.test], data.test.y[::-1]
    np.testing.assert_allclose(data.preprocessor.predictions(data.test.y), truth, atol=0.01)
    assert data.score(outputs, "mae") == pytest.approx(mean_absolute_error(truth, truth[::-1]))
    for wrong, message in [(outputs[1:], "23 outputs for 24"), (outputs.T, "shape"), (outputs * np.nan, "diverged")]:
        with pytest.raises(InputError, match=message):
            data.score(wrong)


def test_format_1_opens_and_nothing_else_does(orders, tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "preprocessor-1.json"
    data = schuss.prepare(orders, "paid", bins=0)
    np.testing.assert_allclose(Preprocessor.load(stored).features(orders)[data.rows.test], data.test.x, atol=1e-6)
    newer = json.dumps(json.loads(stored.read_text("utf-8")) | {"format": 3})
    for text, message in [(newer, "newer Schuss"), ("[]", "cannot read"), ('{"format": 1}', "cannot read")]:
        (tmp_path / "other.json").write_text(text)
        with pytest.raises(InputError, match=message):
            Preprocessor.load(tmp_path / "other.json")


def test_new_rows_keep_the_codes_and_the_century_of_the_training_rows(orders, tmp_path):
    born = pd.Timestamp("1940-01-01") + pd.to_timedelta(np.random.default_rng(0).permutation(120) * 151, "D")
    frame = orders.assign(day=born.strftime("%d/%m/%y"), visits=orders.visits.where(orders.index % 9 > 0, -9999))
    data = schuss.prepare(frame, "paid")
    data.preprocessor.save(tmp_path / "saved.json")
    alone = [Preprocessor.load(tmp_path / "saved.json").features(frame[row : row + 1]) for row in data.rows.test]
    assert "visits: blank" in data.preprocessor.feature_names
    np.testing.assert_array_equal(np.vstack(alone), data.test.x)


def test_format_2_gives_the_features_that_it_gave():
    fixtures = Path(__file__).parents[1] / "fixtures"
    sample = json.loads((fixtures / "preprocessor-2-rows.json").read_text())
    found = Preprocessor.load(fixtures / "preprocessor-2.json").features(sample["rows"])
    np.testing.assert_allclose(found, sample["features"], atol=1e-5)

"""Roles, targets, sources in memory, and users' mistakes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from schuss.data.tables import BUILT_IN, load_table
from schuss.errors import InputError
from schuss.tasks.loading import workload_for

ROWS = np.arange(120)
SHUFFLED = np.random.default_rng(1).permutation(120)


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("x", ROWS + 1, "ignored: row counter"),
        ("Serial No.", ROWS + 500, "ignored: row counter"),
        ("customerID", SHUFFLED * 37, "ignored: identifier"),
        ("code", [f"A-{row}" for row in SHUFFLED], "ignored: identifier"),
        ("remark", [f"said {row} things" for row in SHUFFLED], "ignored: free text"),
        ("x", 7, "ignored: constant"),
        ("x", None, "ignored: empty"),
        ("price", SHUFFLED * 37, "number"),
        ("price", np.sort(SHUFFLED**2), "number"),
        ("rank", SHUFFLED + 1, "number"),
        ("MaleNumber", SHUFFLED**2, "number"),
        ("price_index", SHUFFLED * 37, "number"),
        ("NO", SHUFFLED**2, "number"),
        ("week_number", ROWS % 52 + 1, "number"),
        ("No", SHUFFLED + 1, "ignored: identifier"),
        ("account number", 4_000_000 + 9973 * SHUFFLED, "ignored: identifier"),
        ("lipid", SHUFFLED * 3, "number"),
        ("year", ROWS + 1900, "number"),
        ("hour", ROWS % 24, "number"),
        ("store_id", SHUFFLED % 4, "category"),
        ("ZIP", 2134 + 997 * (SHUFFLED % 4), "category"),
        ("zipcode", [f"0{2134 + row % 4}" for row in ROWS], "category"),
        ("Postal Code", 2134 + 997 * (SHUFFLED % 4), "category"),
        ("zip_code", 10_000 + 37 * SHUFFLED, "ignored: identifier"),
        ("lines of code", SHUFFLED % 40, "number"),
        ("size", np.array(["3 kg", "20 g", "5 kg"])[ROWS % 3], "category"),
        ("price", ["$3", "€20", "$5"] * 40, "category"),
        ("x", [b"\xff", b"a"] * 60, "category"),
        ("x", [f"01.{13 + row % 9}.2024" for row in ROWS], "date"),
        ("x", ROWS % 3 == 0, "category"),
        ("x", pd.array([True, None, False] * 40, dtype="boolean"), "category"),
        ("x", pd.array([1, None, 3] * 40, dtype="Int64"), "number"),
        ("x", pd.array([1.5, None, 3] * 40, dtype="float64[pyarrow]"), "number"),
        ("x", np.array([1, None, "2.5"] * 40, dtype=object), "number"),
        ("x", pd.Categorical(SHUFFLED % 3), "category"),
        ("x", pd.to_timedelta(SHUFFLED, "h"), "number"),
        ("x", pd.date_range("2024-03-01", periods=120, tz="Europe/Oslo"), "date"),
        ("x", pd.date_range("2024-03-01", periods=120).date, "date"),
        ("x", pd.period_range("2020-01", periods=120, freq="M"), "date"),
        ("x", [f"{row % 24}:{row % 60:02}" for row in SHUFFLED], "date"),
        ("x", [[row % 2] for row in ROWS], "category"),
    ],
)
def test_roles(orders, name, values, role):
    assert load_table(orders.assign(**{name: values}), target="paid").columns[name] == role


def test_roles_can_be_overruled(orders):
    frame = orders.assign(n=ROWS, code=SHUFFLED % 3, day=(orders.day - pd.Timestamp("1899-12-30")).dt.days)
    table = load_table(frame, target="PAID", numbers="n", categories=["code"], dates=[4], ignore=["city"])
    roles = [table.columns[name] for name in ("n", "code", "day", "city")]
    assert roles == ["number", "category", "date", "ignored: as asked"]
    np.testing.assert_array_equal(table.features[2].values, orders.day.to_numpy("datetime64[D]").astype(int))


@pytest.mark.parametrize("stray", ["unknown", np.inf])
def test_a_stray_is_a_blank_with_a_note(orders, stray):
    table = load_table(orders.assign(amount=[stray, *orders.amount[1:]]), target="paid")
    assert table.digest == load_table(orders.assign(amount=[np.nan, *orders.amount[1:]]), target="paid").digest
    assert f'1 other cell ("{stray}")' in table.notes[0]


def test_further_missing_words(orders, load_text):
    clean = load_table(orders, target="paid").digest
    coded = orders.fillna(-999)  # which lies among the amounts
    assert load_table(coded, target="paid").digest != clean
    assert load_table(coded, target="paid", missing=[-999]).digest == clean
    assert load_text(coded.to_csv(index=False), missing="-999").digest == clean
    assert load_text(coded.to_csv(index=False, sep=";", decimal=","), missing="-999").digest == clean


def test_repeated_and_blank_names(orders):
    table = load_table(orders.set_axis(["a", "a", "", "a ", "b", "paid"], axis="columns"), target="paid")
    assert list(table.columns) == ["a", "a (column 2)", "column 3", "a (column 4)", "b"]


@pytest.mark.parametrize(
    ("values", "asked", "problem", "classes"),
    [
        ([True, False], None, "binary", ("False", "True")),
        (["+", "-"], None, "binary", ("+", "-")),
        (["1", "1.0", "2"], None, "binary", ("1", "2")),
        (["Yes", "yes", "Yes", "No"], None, "binary", ("No", "Yes")),
        (["a", "A", "None"], None, "multiclass", ("A", "a", "None")),
        ([10, 2, 3], None, "multiclass", ("2", "3", "10")),
        ([10, 2, 3], "regression", "regression", ()),
        ([0.5, 1.5, 2], None, "regression", ()),
        ([0.5, 1.5, 2], "multiclass", "multiclass", ("0.5", "1.5", "2")),
        (range(40), None, "regression", ()),
        (range(11), None, "regression", ()),
        (range(10), None, "multiclass", tuple("0123456789")),
    ],
)
def test_problems(orders, values, asked, problem, classes):
    target = np.resize(values, 120)
    table = load_table(orders.assign(paid=target), target="paid", problem=asked)
    assert (table.problem, table.classes, table.rows) == (problem, classes, 120)
    if not classes:
        np.testing.assert_array_equal(table.target, target)


@pytest.mark.parametrize(("values", "metric", "problem"), [(15, "accuracy", "multiclass"), (5, "mae", "regression")])
def test_a_metric_decides_about_whole_numbers(orders, values, metric, problem):
    assert workload_for(orders.assign(paid=SHUFFLED % values), target="paid", metric=metric).info.problem == problem


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (SHUFFLED / 4 - 2, [-200]),
        (600 + 12 * SHUFFLED, [-200]),
        (SHUFFLED / 4, [-999.9, 9999]),
        (SHUFFLED, [-9, -8, -7]),
        (SHUFFLED, [-1]),
        (1 + SHUFFLED % 7, [98, 99]),
    ],
)
def test_a_code_for_a_blank_is_no_measurement(orders, values, codes):
    coded = np.where(ROWS < 18, np.resize(codes, 120), values)
    table = load_table(orders.assign(x=coded), target="paid")
    assert table.digest == load_table(orders.assign(x=np.where(ROWS < 18, np.nan, values)), target="paid").digest
    assert f'"x", {", ".join(map(str, codes))} lies far' in table.notes[0]
    assert load_table(orders.assign(x=coded), target="paid", numbers="x").features[-1].values[0] == codes[0]
    with pytest.raises(InputError, match=f"--missing={','.join(map(str, codes))},"):
        load_table(orders.assign(x=coded), target="x", problem="regression")
    assert load_table(orders.assign(x=coded), target="x", missing=codes).rows == 102
    assert load_table(orders.assign(x=coded), target="x", numbers="x").rows == 120


@pytest.mark.parametrize(
    "values",
    [
        SHUFFLED % 30 - 2,
        np.where(ROWS < 40, 0, 500 + SHUFFLED),
        np.minimum(SHUFFLED, 99),
        np.maximum(SHUFFLED - 110, -100),
        np.where(ROWS < 3, 5000, SHUFFLED),
        np.round(np.random.default_rng(0).standard_t(2, 120) * 9),
    ],
)
def test_ends_caps_and_outliers_are_no_codes(orders, values):
    np.testing.assert_array_equal(load_table(orders.assign(x=values), target="paid").features[-1].values, values)


def test_a_class_called_na(orders, load_text):
    def classes(labels, na_rep="", **options):
        return load_text(orders.assign(paid=np.resize(labels, 120)).to_csv(na_rep=na_rep), **options).classes

    assert classes(["EU", "NA", "APAC"]) == ("EU", "NA", "APAC")
    assert classes(["EU", "NA", "APAC"], missing="NA") == classes(["EU", "NA", "APAC"], "NA") == ("EU", "APAC")
    assert classes(["yes", "NA", "no"]) == ("no", "yes")
    assert classes(["cat", "dog"] * 10 + ["NA"]) == ("cat", "dog")
    with pytest.raises(InputError, match="--missing NA"):
        classes(["Asia", "NA", "Europe"])
    assert classes(["Asia", "NA", "Europe"], categories="paid") == ("NA", "Asia", "Europe")


def test_rows_without_a_target_are_dropped_and_counted(orders):
    table = load_table(orders.assign(paid=orders.paid.mask(ROWS < 7, "?")), target="paid")
    assert table.notes == ("Dropped 7 rows with no target.",)
    assert table.digest == load_table(orders[7:], target="paid").digest


@pytest.mark.parametrize(
    ("target", "leak"),
    [
        ("paid", lambda f: f.paid.map({"yes": "settled", "no": "open"})),
        ("paid", lambda f: f.visits.where(f.paid == "yes")),
        ("visits", lambda f: np.log1p(f.visits)),
        ("paid", lambda f: (f.paid == "yes") ^ (ROWS < 4)),
        ("visits", lambda f: f.visits.where(ROWS > 5, 0)),
        ("paid", lambda f: (2000 + f.visits % 9).astype(str) + f.paid.str.upper()),
    ],
)
def test_a_giveaway_is_pointed_out(orders, target, leak):
    notes = load_table(orders.assign(leak=leak), target=target).notes
    assert {note.split('"')[1] for note in notes} == {"leak"}
    assert "gives the target away" in notes[0]


def test_sorting_by_the_target_makes_no_giveaway(orders):
    assert load_table(orders.sort_values("paid"), target="paid").notes == ()


def test_every_form_of_x_and_y():
    x, y = np.random.default_rng(0).normal(size=(120, 3)), SHUFFLED % 3
    pairs = [
        (x.tolist(), y.tolist()),
        (sparse.csr_matrix(x), y[:, None]),
        (x, pd.Series(y, SHUFFLED)),
        (pd.DataFrame(x, SHUFFLED, ["y", "b", "c"]), pd.Series(y, SHUFFLED, name="y")),
        (pd.DataFrame(x, SHUFFLED), y),
    ]
    for pair in pairs:
        table = load_table(pair)
        np.testing.assert_array_equal(np.column_stack([column.values for column in table.features]), x)
        np.testing.assert_array_equal(table.target, y)
    with pytest.raises(InputError, match=r"y\.loc\[X\.index\]"):
        load_table((pd.DataFrame(x), pd.Series(y, SHUFFLED)))
    with pytest.raises(InputError, match="one target value for each row"):
        load_table((x, y[1:]))


def test_the_callers_frame_is_untouched_and_the_table_pickles(orders):
    before = orders.copy()
    table = load_table(orders, target="paid", missing="Lima")
    pd.testing.assert_frame_equal(orders, before)
    assert pickle.loads(pickle.dumps(table)) == table


def test_built_in_tables():
    found = {table.name: (table.problem, table.rows) for table in map(load_table, BUILT_IN)}
    assert found == {
        "breast-cancer": ("binary", 569),
        "wine": ("multiclass", 178),
        "digits": ("multiclass", 1797),
        "diabetes": ("regression", 442),
        "iris": ("multiclass", 150),
    }


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"target": None}, 'predict with --target: "amount"'),
        ({}, {"target": "payed"}, 'no column "payed" .*did you mean "paid"'),
        ({}, {"target": 0}, "position from 1 to 6"),
        ({}, {"ignore": ["sity"]}, '--ignore.*did you mean "city"'),
        ({}, {"ignore": ["paid"]}, "is the target"),
        ({}, {"ignore": [1, 2, 3, 4, 5]}, "no column to predict from"),
        ({}, {"numbers": "city"}, "holds no numbers"),
        ({}, {"numbers": "visits", "ignore": "visits"}, "in both --ignore and --numbers"),
        ({}, {"problem": "ranking"}, "--problem takes one of"),
        ({}, {"problem": "regression"}, "holds no numbers"),
        ({}, {"target": "city", "problem": "binary"}, "needs two classes"),
        ({}, {"target": "day"}, "holds dates"),
        ({}, {"group": "city"}, "3 different values"),
        ({}, {"time": "city"}, "needs dates or numbers"),
        ({}, {"time": "day", "group": "visits"}, "give one of them"),
        ({}, {"sheet": "May"}, "for workbooks"),
        ({"paid": "yes"}, {}, 'is "yes" in every row'),
        ({"paid": ["yes"] + ["no"] * 119}, {}, 'fewer than 3 rows of "yes"'),
        ({"paid": [0, 1] * 5 + [None] * 110}, {}, "10 values, too few"),
        ({"paid": [f"n{row}" for row in ROWS]}, {}, "120 classes in 120 rows"),
        ({"paid": ["soon", *ROWS[1:]]}, {}, '"soon" among its numbers.*--missing'),
    ],
)
def test_mistakes(orders, change, options, message):
    with pytest.raises(InputError, match=message):
        load_table(orders.assign(**change), **{"target": "paid", **options})


@pytest.mark.parametrize(
    ("file", "target", "problem", "rows", "ignored", "numbers"),
    [
        (
            "titanic_kaggle_train.csv",
            "Survived",
            "binary",
            891,
            {"PassengerId", "Name", "Ticket", "Cabin"},
            5,
        ),
        ("titanic_cs109.csv", "Survived", "binary", 887, {"Name"}, 5),
        ("winequality-red.csv", "quality", "multiclass", 1599, set(), 11),
        ("adult.test", 15, "binary", 16281, set(), 6),
        (
            "penguins_raw.csv",
            "Species",
            "multiclass",
            344,
            {"Sample Number", "Region", "Stage", "Individual ID"},
            6,
        ),
        ("Telco-Customer-Churn.csv", "Churn", "binary", 7043, {"customerID"}, 4),
        ("california_housing.csv", "median_house_value", "regression", 20640, set(), 8),
        ("water_potability.csv", "Potability", "binary", 3276, set(), 9),
        ("Admission_Predict_Ver1.1.csv", "Chance of Admit", "regression", 500, {"Serial No."}, 7),
        ("SeoulBikeData.csv", "Rented Bike Count", "regression", 8760, set(), 9),
    ],
)
def test_real_tables(real_table, file, target, problem, rows, ignored, numbers):
    table = load_table(real_table(file), target=target)
    assert (table.problem, table.rows) == (problem, rows)
    assert {name for name, role in table.columns.items() if role.startswith("ignored")} == ignored
    assert list(table.columns.values()).count("number") == numbers


def test_typed_dates_may_lie_beyond_the_range_of_nanoseconds():
    days = np.array(["9999-12-31", "1500-01-01", "2020-01-01"] * 20, "datetime64[D]")
    table = load_table(pd.DataFrame({"until": days.astype("datetime64[s]"), "y": np.arange(60) // 30}), target="y")
    np.testing.assert_array_equal(table.features[0].values, days.astype(np.int64))

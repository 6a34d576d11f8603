"""No skill may come from neighbours alone, and tables without such neighbours keep their random splits."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor

import schuss
from schuss.data.tables import load_table

ROWS = 1200
HOURS = pd.date_range("2020-01-01", periods=ROWS, freq="h")


def unexplained(frame, **options):
    """The share of the target's variance that a model with a good memory leaves."""
    errors = []
    for split in range(4):
        data = schuss.prepare(frame, "y", split=split, **options)
        model = ExtraTreesRegressor(10, min_samples_leaf=2, random_state=0).fit(data.train.x, data.train.y.ravel())
        y = data.test.y.ravel()
        errors.append([np.mean((model.predict(data.test.x) - y) ** 2), np.mean((data.train.y.mean() - y) ** 2)])
    return np.divide(*np.sum(errors, axis=0))


def visits(rng, subjects):
    who = np.repeat(np.arange(subjects), ROWS // subjects)
    age, level = rng.uniform(40, 85, (2, subjects))[:, who]
    return pd.DataFrame({"who": who, "age": age, "x": rng.normal(size=ROWS), "y": level + rng.normal(0, 3, ROWS)})


def voices(rng):
    """Nothing names the subject, and each measurement has its noise."""
    frame = visits(rng, 60)
    return pd.DataFrame(rng.normal(size=(60, 8))[frame.who] + rng.normal(0, 0.4, (ROWS, 8))).assign(y=frame.y)


def series(rng, window=30):
    y = np.convolve(rng.normal(size=ROWS + window - 1), np.ones(window), "valid")
    return pd.DataFrame({"when": HOURS, "x": rng.normal(size=ROWS), "y": y})


def shuffled(frame):
    return frame.sample(frac=1, random_state=0)


LEAKY = {
    "subjects in order": lambda rng: visits(rng, 40),
    "subjects shuffled": lambda rng: shuffled(visits(rng, 40)),
    "only an age shows the subject": lambda rng: shuffled(visits(rng, 100)).drop(columns="who"),
    "three visits each": lambda rng: shuffled(visits(rng, 400)).astype({"who": str}),
    "visits with dates": lambda rng: visits(rng, 40).assign(when=rng.permutation(HOURS)),
    "voices": voices,
    "a class for each subject": lambda rng: shuffled(visits(rng, 60)).eval("y = y > 62"),
    "a class for each of a few subjects": lambda rng: shuffled(visits(rng, 20)).eval("y = who * 7 % 5 > 1"),
    "voices sorted by class": lambda rng: voices(rng).assign(y=np.arange(ROWS) >= 600),
    "a series": series,
    "a series shuffled": lambda rng: shuffled(series(rng)),
    "a series with its time in seconds": lambda rng: series(rng).assign(when=3600.5 * np.arange(ROWS)),
    "a random walk": lambda rng: series(rng).assign(y=rng.normal(size=ROWS).cumsum()),
    "spells of a class": lambda rng: series(rng).eval("y = y > 0"),
}


@pytest.mark.parametrize("case", LEAKY)
def test_neighbours_give_no_skill(case):
    frame = LEAKY[case](np.random.default_rng(1))
    found = unexplained(frame)
    assert found > (0.45 if case == "a random walk" else 0.75)  # its last value is worth knowing
    assert unexplained(frame, split_by="random") < 0.7 * found
    assert "--split-by random" in load_table(frame, target="y").notes[-1]


def plain(rng):
    x = rng.normal(size=(ROWS, 3))
    frame = pd.DataFrame(x).assign(kind=rng.choice(list("abc"), ROWS), hour=rng.integers(24, size=ROWS))
    effects = x[:, 0] + np.sin(2 * x[:, 1]) + 3 * (frame.kind == "a") + 2 * np.sin(frame.hour / 2)
    return frame.assign(when=rng.permutation(HOURS), y=effects + rng.normal(size=ROWS))


def by_class_in_chunks(frame):
    return pd.concat([part.sort_values("y") for _, part in frame.eval("y = y > 1").groupby(np.arange(ROWS) // 150)])


ORDERS = {
    "as it is": lambda frame: frame,
    "by the target": lambda frame: frame.sort_values("y"),
    "by the target, falling": lambda frame: frame.round({"y": 0}).sort_values("y", ascending=False, kind="stable"),
    "by a category and the target": lambda frame: frame.sort_values(["kind", "y"]),
    "by a category": lambda frame: frame.sort_values("kind", kind="stable"),
    "by a number": lambda frame: frame.sort_values(0),
    "by an idle date": lambda frame: frame.sort_values("when"),
    "by class": lambda frame: frame.assign(y=pd.qcut(frame.y, 4, labels=False)).sort_values("y", kind="stable"),
    "by class in chunks": by_class_in_chunks,
    "a rare class": lambda frame: frame.eval("y = y > 6"),
    "each row twice": lambda frame: frame.loc[frame.index.repeat(2)],
}


@pytest.mark.parametrize("order", ORDERS)
def test_a_table_that_is_merely_sorted_is_split_at_random(order):
    for seed in range(3):
        frame = ORDERS[order](plain(np.random.default_rng(seed)))
        found, random = (load_table(frame, target="y", split_by=way) for way in (None, "random"))
        assert (found.digest, found.notes) == (random.digest, random.notes)


def test_shops_stay_a_feature_and_the_note_names_group():
    frame = shuffled(visits(np.random.default_rng(0), 30)).drop(columns="age").astype({"who": "category"})
    assert '--group "who"' in load_table(frame, target="y").notes[-1]
    assert unexplained(frame) < 0.2


def test_shops_over_time_are_split_by_time():
    rng = np.random.default_rng(0)
    frame = series(rng, 4).assign(when=np.tile(HOURS[:100], 12), shop=np.repeat(list("abcdefghijkl"), 100))
    frame["y"] += np.repeat(rng.normal(0, 5, 12), 100)
    data = schuss.prepare(frame, "y")
    train, test = frame.iloc[data.rows.train], frame.iloc[data.rows.test]
    assert set(train.shop) == set(test.shop)
    assert set(train.when).isdisjoint(test.when)


def test_blocks_can_be_asked_for():
    rows = schuss.prepare(plain(np.random.default_rng(0)).drop(columns="when"), "y", split_by="blocks").rows
    assert np.mean(np.diff(rows.test) == 1) > 0.9


@pytest.mark.parametrize("seed", range(30))
def test_small_odd_tables_always_have_three_parts(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(20, 200))
    who = np.sort(rng.integers(rng.integers(2, rows), size=rows))
    y = rng.normal(size=rows)[who] if seed % 2 else np.arange(rows) * 3 // rows
    frame = pd.DataFrame({"who": who, "when": HOURS[who].where(rng.random(rows) > 0.05), "y": y})
    for way in (None, "blocks"):
        found = schuss.prepare(frame, "y", split=seed, split_by=way).rows
        assert min(len(found.train), len(found.validation), len(found.test)) > 0

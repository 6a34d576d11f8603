"""Generated tables of awkward shapes. In each, the target is "label" and depends on the first few columns."""

import numpy as np
import pandas as pd


def _numbers(rng, rows, columns):
    values = rng.normal(size=(rows, columns)).round(5)
    signal = values[:, 0] * values[:, 1] + values[:, 2]
    return pd.DataFrame(np.where(rng.random(values.shape) < 0.02, np.nan, values)).add_prefix("x"), signal


def _labels(rng, rows, levels):
    """The commonest levels come first, as in Zipf's law."""
    shares = 1 / np.arange(1, levels + 1)
    codes = rng.choice(levels, rows, p=shares / shares.sum())
    return np.array([f"kind {level}" for level in range(levels)])[codes], codes


def _answer(rng, signal):
    return np.where(signal > rng.normal(size=len(signal)), "yes", "no")


def long(rng, rows=1_000_000):
    """An identifier, 8 numbers with blanks, 3 categories and a date."""
    frame, signal = _numbers(rng, rows, 8)
    frame.insert(0, "customer", [f"C-{number:08}" for number in rng.permutation(rows)])
    for levels in (2, 10, 200):
        frame[f"kind{levels}"] = _labels(rng, rows, levels)[0]
    frame["day"] = np.datetime64("2020-01-01") + rng.integers(1500, size=rows)
    return frame.assign(label=_answer(rng, signal))


def wide(rng):
    """1,000 rows of 5,000 numbers with blanks."""
    frame, signal = _numbers(rng, 1_000, 5_000)
    return frame.assign(label=_answer(rng, signal))


def many_classes(rng):
    """20,000 rows of 30 numbers, in 500 classes."""
    classes = rng.integers(500, size=20_000)
    values = rng.normal(size=(500, 30))[classes] + 1.5 * rng.normal(size=(20_000, 30))
    return pd.DataFrame(values.round(5)).add_prefix("x").assign(label=[f"class {each}" for each in classes])


def many_categories(rng):
    """20,000 rows of 100 columns with up to 1,000 levels."""
    columns = [_labels(rng, 20_000, levels) for levels in np.geomspace(2, 1_000, 100).astype(int)]
    signal = sum(rng.normal(size=1_000)[codes] for _, codes in columns[::10]) / 2
    frame = pd.DataFrame({f"kind{at}": labels for at, (labels, _) in enumerate(columns)})
    return frame.assign(label=_answer(rng, signal - np.median(signal)))


SHAPES = {
    "100,000 rows": lambda rng: long(rng, 100_000),
    "a million rows": long,
    "wide": wide,
    "many classes": many_classes,
    "many categories": many_categories,
}


def write(shape, path):
    SHAPES[shape](np.random.default_rng(0)).to_csv(path, index=False)

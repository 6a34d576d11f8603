"""A table's train, validation and test rows."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from schuss.data.splits import CUTS, Split, at_random, strata_of
from schuss.data.tables.table import Column, Table

MIN_BLOCKS = 5
GOLDEN = (5**0.5 - 1) / 2


def duplicate_blocks(features: Iterable[Column], rows: int) -> np.ndarray:
    """Number the rows so that those with identical features share a number, if at least half are distinct."""
    hashes = np.zeros(rows, dtype=np.uint64)  # a collision would only keep two more rows together
    for column in features:
        hashes = pd.util.hash_array(hashes ^ np.fmin(column.values, np.inf).view(np.uint64))  # all NaNs become alike
    blocks, distinct = pd.factorize(hashes)
    return blocks if len(distinct) >= rows / 2 else np.arange(rows)


def draw_split(table: Table, seed: int, index: int) -> Split:
    """Draw split number `index`, which depends on nothing but the arguments."""
    sizes = np.bincount(table.blocks)
    if table.chronological:
        parts = _in_order(sizes, index)
    else:
        labels = None if table.problem == "regression" else table.target
        parts = at_random(sizes, strata_of(labels, table.blocks), np.random.default_rng([seed, index]))
    of_rows = parts[table.blocks]
    return Split(*(np.flatnonzero(of_rows == part) for part in range(3)))


def _in_order(sizes: np.ndarray, index: int) -> np.ndarray:
    """Cut the first 60% to 100% of the history, so that each split is tested on a different period."""
    ends = np.cumsum(sizes)
    used = ends[-1] * (1 - 0.4 * (index * GOLDEN % 1))
    train, validation, test = np.searchsorted(ends - sizes / 2, used * np.array([*CUTS, 1]))
    train = np.clip(train, 1, len(sizes) - 2)
    validation = np.clip(validation, train + 1, len(sizes) - 1)
    return np.digitize(np.arange(len(sizes)), [train, validation, max(test, validation + 1)])

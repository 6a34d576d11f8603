"""A table's train, validation and test rows."""

import numpy as np

from schuss.data.splits import CUTS, Split, at_random, in_blocks, strata_of
from schuss.data.tables.table import Table

MIN_BLOCKS = 5
GOLDEN = (5**0.5 - 1) / 2


def draw_split(table: Table, seed: int, index: int) -> Split:
    """Draw split number `index`, which depends on nothing but the arguments."""
    division, random = table.division, np.random.default_rng([seed, index])
    blocks, labels = division.blocks, None if table.problem == "regression" else table.target
    if division.chronological:
        parts = _in_order(np.bincount(blocks), index)[blocks]
    elif division.gap is not None:
        parts = in_blocks(blocks, division.gap, random, labels)
    else:
        parts = at_random(np.bincount(blocks), strata_of(labels, blocks), random)[blocks]
    return Split(*(np.flatnonzero(parts == part) for part in range(3)))


def _in_order(sizes: np.ndarray, index: int) -> np.ndarray:
    """Cut the first 60% to 100% of the history, so that each split is tested on a different period."""
    ends = np.cumsum(sizes)
    used = ends[-1] * (1 - 0.4 * (index * GOLDEN % 1))
    train, validation, test = np.searchsorted(ends - sizes / 2, used * np.array([*CUTS, 1]))
    train = np.clip(train, 1, len(sizes) - 2)
    validation = np.clip(validation, train + 1, len(sizes) - 1)
    return np.digitize(np.arange(len(sizes)), [train, validation, max(test, validation + 1)])

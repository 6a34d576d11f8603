"""Train, validation and test rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from schuss.tasks.tables.table import Column, Table

CUTS = (0.6, 0.8)
MIN_BLOCKS = 5
GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Split:
    """Row numbers, in increasing order. No part is empty."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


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
        parts = _at_random(sizes, _strata(labels, table.blocks), np.random.default_rng([seed, index]))
    of_rows = parts[table.blocks]
    return Split(*(np.flatnonzero(of_rows == part) for part in range(3)))


def split_examples(rows: int, labels: np.ndarray | None, test_rows: int, seed: int, index: int) -> Split:
    """Split examples that are not a table's. If `test_rows` follow them, they are only cut 80/20."""
    strata = _strata(labels, np.arange(rows))
    parts = _at_random(np.ones(rows, np.int64), strata, np.random.default_rng([seed, index]))
    if test_rows:
        return Split(np.flatnonzero(parts != 1), np.flatnonzero(parts == 1), rows + np.arange(test_rows))
    return Split(*(np.flatnonzero(parts == part) for part in range(3)))


def _strata(labels: np.ndarray | None, blocks: np.ndarray) -> np.ndarray:
    """Give each block the rarest class among its rows, with the classes numbered from the rarest."""
    if labels is None:
        return np.zeros(blocks.max() + 1, dtype=np.int16)
    rarity = np.bincount(labels).argsort(kind="stable").argsort()
    strata = np.full(blocks.max() + 1, len(rarity), dtype=np.int16 if len(rarity) < 2**15 else np.int64)
    np.minimum.at(strata, blocks, rarity.astype(strata.dtype)[labels])
    return strata


def _at_random(sizes: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Lay each stratum's blocks end to end in random order, and cut the line at 60% and 80%."""
    order = rng.permutation(len(sizes))
    order = order[np.argsort(strata[order], kind="stable")]
    sizes, strata = sizes[order], strata[order]
    totals = np.bincount(strata, weights=sizes)
    starts = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[strata]
    # A block is placed by a random point within it, so that rounding favours no part.
    parts = np.digitize((starts + rng.random(len(totals))[strata] * sizes) / totals[strata], CUTS)
    parts[starts == 0] = 0
    for part in (1, 2):
        if not (parts == part).any():
            donors = np.flatnonzero(parts == np.bincount(parts).argmax())
            parts[donors[starts[donors].argmax()]] = part
    return parts[np.argsort(order)]


def _in_order(sizes: np.ndarray, index: int) -> np.ndarray:
    """Cut the first 60% to 100% of the history, so that each split is tested on a different period."""
    ends = np.cumsum(sizes)
    used = ends[-1] * (1 - 0.4 * (index * GOLDEN % 1))
    train, validation, test = np.searchsorted(ends - sizes / 2, used * np.array([*CUTS, 1]))
    train = np.clip(train, 1, len(sizes) - 2)
    validation = np.clip(validation, train + 1, len(sizes) - 1)
    return np.digitize(np.arange(len(sizes)), [train, validation, max(test, validation + 1)])

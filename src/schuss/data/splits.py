"""Train, validation and test rows."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

CUTS = (0.6, 0.8)
WAYS = ("random", "blocks")
_FEWEST_BLOCKS, _MOST_BLOCKS = 5, 50
_GAPS_IN_A_BLOCK = 5


@dataclass(frozen=True, eq=False)
class Split:
    """Row numbers, in increasing order: arrays, or ranges where those would be too long. No part is empty."""

    train: Any
    validation: Any
    test: Any


def split_examples(
    rows: int, labels: np.ndarray | None, test_rows: int, seed: int, index: int, gap: int | None = None
) -> Split:
    """Split examples that are not a table's. If `test_rows` follow them, they are only cut 80/20.

    With a `gap`, they are split in blocks of neighbours.
    """
    random = np.random.default_rng([seed, index])
    if gap is None:
        parts = at_random(np.ones(rows, np.int64), strata_of(labels, np.arange(rows)), random)
    else:
        parts = in_blocks(np.arange(rows), gap, random, tested=not test_rows)
    if test_rows:
        train = np.flatnonzero((parts == 0) | (parts == 2))
        return Split(train, np.flatnonzero(parts == 1), rows + np.arange(test_rows))
    return Split(*(np.flatnonzero(parts == part) for part in range(3)))


def split_in_stretches(rows: int, tested: bool, seed: int, index: int, gap: int) -> Split:
    """Cut very many rows into one range for each part, in a random order."""
    tenths = np.array([6, 2, 2] if tested else [8, 2, 0])
    order = np.random.default_rng([seed, index]).permutation(3)
    cuts = [rows * int(each) // 10 for each in (0, *np.cumsum(tenths[order]))]
    found = {part: range(start, end - gap) for part, (start, end) in zip(order, pairwise(cuts), strict=True)}
    return Split(found[0], found[1], found[2])


def stretch_of(places: np.ndarray, length: int) -> np.ndarray:
    """For rows in an order, which of some equal stretches each is in. Rows of different ones count as independent."""
    return places * _MOST_BLOCKS // length


def longest_gap(rows: int) -> int:
    return rows // (_FEWEST_BLOCKS * (_GAPS_IN_A_BLOCK - 1))


def in_blocks(
    places: np.ndarray, gap: int, random: np.random.Generator, labels: np.ndarray | None = None, tested: bool = True
) -> np.ndarray:
    """Give each row its part, by blocks of neighbouring places. A row within `gap` of a later part's gets −1.

    `places` numbers the rows in their order, from 0. Rows may share a place.
    """
    length, most = places.max() + 1, _MOST_BLOCKS if labels is None else max(_MOST_BLOCKS, 10 * (labels.max() + 1))
    count = np.clip(length // (_GAPS_IN_A_BLOCK * max(gap, 1)), _FEWEST_BLOCKS, most)
    blocks = np.roll(
        np.arange(length) * count // length, random.integers(length)
    )  # so that splits differ in their cuts
    parts = at_random(np.bincount(blocks[places]), strata_of(labels, blocks[places]), random)[blocks]
    if not tested:
        parts[parts == 2] = 0
    for later in (2, 1):
        before = np.concatenate([[0], np.cumsum(parts == later)])
        low, high = (np.clip(np.arange(length) + reach, 0, length) for reach in (-gap, gap + 1))
        parts[(before[high] > before[low]) & (parts < later)] = -1
    return parts[places]


def strata_of(labels: np.ndarray | None, blocks: np.ndarray) -> np.ndarray:
    """Give each block the rarest class among its rows, with the classes numbered from the rarest."""
    if labels is None:
        return np.zeros(blocks.max() + 1, dtype=np.int16)
    rarity = np.bincount(labels).argsort(kind="stable").argsort()
    strata = np.full(blocks.max() + 1, len(rarity), dtype=np.int16 if len(rarity) < 2**15 else np.int64)
    np.minimum.at(strata, blocks, rarity.astype(strata.dtype)[labels])
    return strata


def at_random(sizes: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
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

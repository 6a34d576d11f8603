"""Whether neighbouring rows depend on each other, so that a random split would leak."""

from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np

from schuss.data.splits import longest_gap

Take = Callable[[np.ndarray], Sequence[np.ndarray]]
"""Gives the arrays of some rows."""

_PAIRS, _COPIED_PAIRS, _PROBES, _WIDEST = 256, 24, 32, 4096
_MOST_VALUES = 2**22  # fetched at once
_COPIED = 0.15
_CORRELATED = 0.3  # among 256 pairs of independent rows, a correlation's standard error is 0.06


def dependent_rows(rows: int, inputs: Take, targets: np.ndarray | None, has_classes: bool) -> int:
    """How far apart two rows must be to count as independent. 0 if neighbours are independent too.

    Rows depend on each other if one repeats a part of the other, as windows of a series do, or if their inputs and
    their targets are both correlated. Rows that are merely sorted by their class or their target do not.
    """
    most = longest_gap(rows)
    if not most:
        return 0
    random, width = np.random.default_rng(0), sum(array[0].size for array in inputs(np.zeros(1, int)))
    pairs = int(np.clip(_MOST_VALUES // max(width, 1), _COPIED_PAIRS, _PAIRS))
    first = np.sort(random.choice(rows - most, min(pairs, rows - most), replace=False))
    strangers, chance = random.integers(rows, size=len(first)), max(_CORRELATED, 4 / len(first) ** 0.5)

    def flat(of: np.ndarray) -> list[np.ndarray]:
        return [array.reshape(len(of), -1)[:, :_WIDEST].astype(np.float64) for array in inputs(of)]

    own, others = flat(first), flat(strangers)

    def is_copied(lag: int) -> bool:
        arrays = zip(own, flat(first[:_COPIED_PAIRS] + lag), others, strict=True)
        return any((_shifts(a, near) - _shifts(a, far)).max() > _COPIED for a, near, far in arrays)

    def are_alike(lag: int) -> bool:
        near, every = flat(first + lag), slice(None)
        if targets is None:
            return _correlations(np.hstack(own), np.hstack(near)).mean() > chance
        if has_classes:  # within a class, since sorting by it makes neighbours alike too
            every = targets[first] == targets[first + lag]
            if every.mean() - np.mean(targets[first] == targets[strangers]) < chance / 3:
                return False
            pair = [_within_classes(np.hstack(side)[every], targets[first][every]) for side in (own, near)]
            return _correlations(*pair).mean() > chance
        related = _correlations(targets[first, None], targets[first + lag, None])[0] > chance
        return related and not is_sorted and _correlations(np.hstack(own), np.hstack(near)).max() > chance

    is_sorted = targets is not None and len({*np.sign(np.diff(targets)).tolist()} - {0}) == 1
    return min(most, reach(is_copied, most) + reach(are_alike, most)) if own else 0


def reach(depends: Callable[[int], bool], most: int) -> int:
    """The first of some growing distances at which rows no longer depend on each other, or 0 if that is 1."""
    lags = np.unique(np.geomspace(1, most, 2 * most.bit_length() + 1).round().astype(int)).tolist()
    held = len(list(takewhile(depends, lags)))
    return lags[min(held, len(lags) - 1)] if held else 0


def _shifts(rows: np.ndarray, later: np.ndarray) -> np.ndarray:
    """For each shift but 0, the share of the later rows' values that the earlier ones have there."""
    width, count = rows.shape[1], min(len(rows), len(later), _COPIED_PAIRS)
    probes = np.unique(np.linspace(0, width - 1, _PROBES).astype(int))
    _, probe, place = np.nonzero(later[:count, probes, None] == rows[:count, None, :])
    shares = np.bincount(place - probes[probe] + width, minlength=2 * width) / (count * len(probes))
    shares[width] = 0
    return shares


def _correlations(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of the ranks in each column that varies, so that a few large values decide nothing."""
    from scipy.stats import rankdata

    a, b = (ranks - ranks.mean(axis=0) for ranks in (rankdata(a, axis=0), rankdata(b, axis=0)))
    scale = np.sqrt(np.square(a).sum(axis=0) * np.square(b).sum(axis=0))
    return (a * b).sum(axis=0)[scale > 0] / scale[scale > 0] if scale.any() else np.zeros(1)


def _within_classes(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    members = classes[:, None] == np.unique(classes)
    return values - members @ (members.T @ values / members.sum(axis=0)[:, None])

"""The piecewise-linear code of numbers (Gorishniy, Rubachev and Babenko 2022).

Each bin of a number becomes a feature that rises from its lower edge to its upper one. A network can then bend its
response wherever trees could split, and still sees which values are near each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

_MOST_BINS, _FEWEST_BINS, _MOST_FEATURES = 32, 4, 384
_RISE = 0.4  # of a feature across its bin; a standardised number's would drown the categories
_TIES = 0.25  # a value with n rows counts n to this power, so that a heap at 0 does not take most of the bins
_SAMPLE = 20_000


def bins_for(numbers: int) -> int:
    """For each of so many columns. With very many there are none."""
    return bins if (bins := min(_MOST_BINS, _MOST_FEATURES // max(numbers, 1))) >= _FEWEST_BINS and numbers else 0


@dataclass(frozen=True)
class Bins:
    """Of one standardised number."""

    edges: tuple[float, ...]
    means: tuple[float, ...]
    """Of each bin's feature in the training rows, which is taken off."""

    @classmethod
    def fit(cls, values: np.ndarray, count: int) -> Self | None:
        """None for a number of two values, whose code would only repeat it."""
        distinct, rows = np.unique(sample := values[:: len(values) // _SAMPLE + 1], return_counts=True)
        weights = np.cumsum(rows**_TIES)
        inner = distinct[np.searchsorted(weights, weights[-1] * np.arange(1, count) / count)]
        edges = np.unique([distinct[0], *inner, distinct[-1]])
        edges = edges[np.diff(edges, prepend=-np.inf) > 1e-4]  # float32 could not tell where in such a bin a value is
        if len(edges) < 3:
            return None
        means = _RISE * ((sample[:, None] - edges[:-1]) / np.diff(edges)).clip(0, 1).mean(axis=0, dtype=np.float64)
        return cls(tuple(edges.tolist()), tuple(means.tolist()))


@dataclass(frozen=True, eq=False)
class Code:
    """All bins of a table, as the compiled engine reads them."""

    spans: np.ndarray
    """int64 [numbers, 2]: each number's place among the plain features, and how many bins it has."""
    ramps: np.ndarray
    """float32 [4, bins]. A feature is (number − edge) × slope, held between 0 and the rise, minus the mean."""

    @classmethod
    def of(cls, numbers: Sequence[tuple[int, Bins]]) -> Self:
        ramps = [
            [each.edges[:-1], _RISE / np.diff(each.edges), np.full(len(each.means), _RISE), each.means]
            for _, each in numbers
        ]
        spans = np.array([(place, len(each.means)) for place, each in numbers], np.int64)
        return cls(spans, np.hstack([np.array(each, np.float32) for each in ramps]))


@dataclass(frozen=True, eq=False)
class Coded:
    """Plain features, followed by their code. That is many times as large, so it is made for a few rows at a time."""

    plain: np.ndarray
    code: Code

    def __len__(self) -> int:
        return len(self.plain)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.plain.shape[1] + self.code.ramps.shape[1]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        plain, (edges, slopes, rises, means) = self.plain[rows], self.code.ramps
        x = plain.take(np.append(np.arange(plain.shape[1]), np.repeat(*self.code.spans.T)), axis=1)
        bins = x[:, plain.shape[1] :]
        bins -= edges
        bins *= slopes
        np.clip(bins, 0, rises, out=bins)
        bins -= means
        return x

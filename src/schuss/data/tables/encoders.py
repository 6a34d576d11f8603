"""What one column becomes for a network. An encoder is fitted to training rows, and holds plain numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from schuss.data.tables.bins import Bins
from schuss.data.tables.table import Column, Kind

MAX_LEVELS = 64
BOUND = 8.0
BLANK, OTHER = -1, -2  # as levels of a category
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")  # from 1 January 1970
_PARTS = ("", "blank", "season's sine", "season's cosine", "clock's sine", "clock's cosine", *_WEEKDAYS)


@dataclass(frozen=True)
class Scale:
    """Standardises a column, once its skew and far outliers are brought in on a log scale. A blank is the median."""

    unit: float  # below which a skewed column's log scale turns linear; 0 if it is not skewed
    median: float
    spread: float
    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def fit(cls, values: np.ndarray) -> Self | None:
        """Return None unless the values differ."""
        known = values[~np.isnan(values)]
        if not len(known) or not np.ptp(known):
            return None
        low, median, high = np.quantile(known, [0.1, 0.5, 0.9])
        unit = 0.0
        if low >= 0 and high - median > 4 * (median - low) and high > 0:
            unit = np.quantile(known[known > 0], 0.1)
            with np.errstate(over="ignore"):
                low, median, high = np.arcsinh(np.array([low, median, high]) / unit)
        spread = (high - low) / 2.56 or np.median(np.abs(known[known != median] - median))
        scale = cls(float(unit), float(median), float(spread))
        tamed = scale._tamed(values)
        centred = tamed - tamed.mean()
        deviation = max(centred.std(), np.abs(centred).max() / (BOUND - 2))
        return replace(scale, mean=float(tamed.mean()), deviation=float(deviation) or 1.0)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return ((self._tamed(values) - self.mean) / self.deviation).clip(-BOUND, BOUND).astype(np.float32)

    def _tamed(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            z = ((np.arcsinh(values / self.unit) if self.unit else values) - self.median) / self.spread
        z[np.isnan(z)] = 0
        far = np.flatnonzero(np.abs(z) > 3)
        z[far] = z[far].clip(-3, 3) + np.arcsinh(z[far].clip(-1e300, 1e300) - z[far].clip(-3, 3))
        return z


@dataclass(frozen=True)
class Amounts:
    """Of numbers or dates: those features that differ between the training rows."""

    scale: Scale | None
    varied: tuple[bool, ...]  # of the first two `_PARTS` for a number, and of all for a date
    bins: Bins | None = None

    @classmethod
    def fit(cls, values: np.ndarray, dated: bool, bins: int) -> Self:
        scale = Scale.fit(values)
        others = (bool((feature != feature[0]).any()) for feature in _other_features(values, dated))
        code = Bins.fit(scale(values), bins) if scale and bins and not dated else None
        return cls(scale, (scale is not None, *others), code)

    @property
    def width(self) -> int:
        return sum(self.varied)

    def names(self, labels: Sequence[str]) -> list[str]:
        return list(compress(_PARTS, self.varied))

    def write(self, values: np.ndarray, x: np.ndarray) -> None:
        first = [self.scale(values)] if self.scale else []
        others = compress(_other_features(values, len(self.varied) > 2), self.varied[1:])
        for position, feature in enumerate([*first, *others]):
            x[:, position] = feature


def _other_features(values: np.ndarray, dated: bool) -> Iterator[np.ndarray]:
    blank = np.isnan(values)
    yield blank
    if dated:
        for period in (365.2425, 1.0):
            angles = 2 * np.pi * (values % period) / period
            yield from (np.where(blank, 0, wave(angles)).astype(np.float32) for wave in (np.sin, np.cos))
        weekdays = np.floor(values) % 7
        yield from (weekdays == weekday for weekday in range(7))


@dataclass(frozen=True)
class OneHot:
    """Of a category. A blank is a level like any other, and rare and unseen levels share `OTHER`."""

    levels: tuple[int, ...]  # codes, in order

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        counts = np.bincount(_from_blank(values))
        commonest = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
        common = np.sort(commonest[counts[commonest] >= (5 if len(values) >= 100 else 2)])
        levels = (*(common + BLANK).tolist(), *[OTHER] * int(counts[common].sum() < len(values)))
        return cls(levels if len(levels) > 1 else ())

    @property
    def width(self) -> int:
        return len(self.levels)

    def names(self, labels: Sequence[str]) -> list[str]:
        return [{BLANK: "blank", OTHER: "other"}.get(level) or labels[level] for level in self.levels]

    def write(self, values: np.ndarray, x: np.ndarray) -> None:
        """`x` starts as zeros."""
        codes, common = _from_blank(values), np.array([level - BLANK for level in self.levels if level != OTHER], int)
        positions = np.full(max(codes.max(initial=0), common.max(initial=0)) + 1, len(common))
        positions[common] = np.arange(len(common))
        hot = positions[codes]
        rows = np.flatnonzero(hot < self.width)
        x[rows, hot[rows]] = 1


def _from_blank(values: np.ndarray) -> np.ndarray:
    return np.fmax(values - BLANK, 0).astype(np.intp)


type Encoder = Amounts | OneHot


def fit_encoder(kind: Kind, values: np.ndarray, bins: int = 0) -> Encoder:
    return OneHot.fit(values) if kind == "category" else Amounts.fit(values, kind == "date", bins)


def most_inputs(column: Column) -> int:
    """Return the most features that a column can become."""
    if column.kind == "category":
        return min(int(np.nanmax(column.values)) + 2, MAX_LEVELS + 1)
    return len(_PARTS) if column.kind == "date" else 1 + int(np.isnan(column.values).any())

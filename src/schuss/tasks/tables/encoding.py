"""A split as arrays for a network. Every statistic comes from the training rows alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from schuss.tasks.tables.splits import Split
from schuss.tasks.tables.table import Column, Problem, Table

MAX_LEVELS = 64
BOUND = 8.0


@dataclass(frozen=True, eq=False)
class Part:
    """Finite float32 features [rows, features], and class indices or standardised targets [rows]."""

    x: Any
    """An array, or the `Pixels` of images."""
    y: np.ndarray


@dataclass(frozen=True, eq=False)
class Encoded:
    """The three parts of a split. A target in its own units is `y * target_scale + target_shift`."""

    train: Part
    validation: Part
    test: Part
    outputs: int
    problem: Problem
    target_scale: float
    target_shift: float


def encode(table: Table, split: Split) -> Encoded:
    """Turn the rows of a split into arrays."""
    rows, fit = np.concatenate([split.train, split.validation, split.test]), len(split.train)
    inputs = [
        values
        for column in table.features
        for values in ENCODERS[column.kind](column.values[rows], fit)
        if (values[:fit] != values[0]).any()
    ]
    x = np.zeros((len(rows), max(len(inputs), 1)), dtype=np.float32)
    for position, values in enumerate(inputs):
        x[:, position] = values

    y, shift, scale = table.target[rows], 0.0, 1.0
    if table.problem == "regression":
        shift, scale = float(y[:fit].mean()), float(np.ptp(y[:fit]) and y[:fit].std()) or 1.0
        y = np.clip((y - shift) / scale, -1e15, 1e15)  # squares stay finite in float32
    cuts = [fit, fit + len(split.validation)]
    train, validation, test = map(Part, np.split(x, cuts), np.split(y.astype(np.float32), cuts))
    outputs = len(table.classes) if table.problem == "multiclass" else 1
    return Encoded(train, validation, test, outputs, table.problem, scale, shift)


def most_inputs(column: Column) -> int:
    """Return the most features that a column can become."""
    if column.kind == "category":
        return min(int(np.nanmax(column.values)) + 2, MAX_LEVELS + 1)
    return 13 if column.kind == "date" else 1 + int(np.isnan(column.values).any())


# Each encoder takes a column's values with the `fit` training rows first, and yields features.


def _number(values: np.ndarray, fit: int) -> Iterator[np.ndarray]:
    blank = np.isnan(values)
    known = ~blank[:fit]
    if known.any() and np.ptp(values[:fit][known]):
        with np.errstate(over="ignore"):
            tamed = np.where(blank, 0.0, _tamed(values, values[:fit][known]))
        centred = tamed - tamed[:fit].mean()
        scale = max(centred[:fit].std(), np.abs(centred[:fit]).max() / (BOUND - 2))
        yield np.clip(centred / (scale or 1.0), -BOUND, BOUND).astype(np.float32)
    yield blank


def _tamed(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Centre on the median, keep the bulk linear, and bring skew and far outliers in on a log scale."""
    low, median, high = np.quantile(known, [0.1, 0.5, 0.9])
    if low >= 0 and high - median > 4 * (median - low) and high > 0:
        unit = np.quantile(known[known > 0], 0.1)
        values = np.arcsinh(values / unit)
        low, median, high = np.arcsinh(np.array([low, median, high]) / unit)
    spread = (high - low) / 2.56 or np.median(np.abs(known[known != median] - median))
    z = np.clip((values - median) / spread, -1e300, 1e300)
    bulk = np.clip(z, -3, 3)
    return bulk + np.arcsinh(z - bulk)


def _category(values: np.ndarray, fit: int) -> Iterator[np.ndarray]:
    codes = np.nan_to_num(values + 1).astype(np.int64)  # a blank is a level like any other
    counts = np.bincount(codes[:fit])
    commonest = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    levels = np.sort(commonest[counts[commonest] >= (5 if fit >= 100 else 2)])
    for level in levels:
        yield codes == level
    yield ~np.isin(codes, levels)


def _date(days: np.ndarray, fit: int) -> Iterator[np.ndarray]:
    yield from _number(days, fit)
    for period in (365.2425, 1.0):
        for wave in (np.sin, np.cos):
            yield np.nan_to_num(wave(2 * np.pi * (days % period) / period)).astype(np.float32)
    weekdays = np.floor(days) % 7
    for weekday in range(7):
        yield weekdays == weekday


ENCODERS = {"number": _number, "category": _category, "date": _date}

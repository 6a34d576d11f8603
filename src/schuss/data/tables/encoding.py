"""A split as arrays for a network. Every statistic comes from the training rows alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from schuss.data.splits import Split
from schuss.data.tables.bins import Code, Coded, bins_for
from schuss.data.tables.encoders import Amounts, Encoder, OneHot, fit_encoder
from schuss.data.tables.table import Problem, Table


@dataclass(frozen=True, eq=False)
class Part:
    """Finite float32 features [rows, features], and class indices or standardised targets [rows]."""

    x: Any
    """An array, `Coded` features, or the `Pixels` of images."""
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
    one_hots: tuple[slice, ...] = ()
    """The features of each category. At most one of them is 1 in a row, and the others are 0."""
    code: Code | None = None
    """Of the numbers. The parts are without it."""
    test_clusters: np.ndarray | None = None
    """The test rows' `Division.clusters`, unless all splits test the same rows."""

    def coded(self) -> "Encoded":
        if not (code := self.code):
            return self
        train, validation, test = (
            Part(Coded(each.x, code), each.y) for each in (self.train, self.validation, self.test)
        )
        return replace(self, train=train, validation=validation, test=test, code=None)


def encode(table: Table, split: Split, encoders: Sequence[Encoder] = ()) -> Encoded:
    """Turn the rows of a split into arrays. Unless `encoders` are given, they are `fitted`, without bins."""
    rows, fit = np.concatenate([split.train, split.validation, split.test]), len(split.train)
    encoders = encoders or fitted(table, split)
    x = features(encoders, (column.values[rows] for column in table.features), len(rows))

    y, shift, scale = table.target[rows], 0.0, 1.0
    if table.problem == "regression":
        shift, scale = float(y[:fit].mean()), float(np.ptp(y[:fit]) and y[:fit].std()) or 1.0
        y = np.clip((y - shift) / scale, -1e15, 1e15)  # squares stay finite in float32
    cuts = [fit, fit + len(split.validation)]
    train, validation, test = map(Part, np.split(x, cuts), np.split(y.astype(np.float32), cuts))
    outputs = len(table.classes) if table.problem == "multiclass" else 1
    one_hots = tuple(span for each, span in zip(encoders, _spans(encoders), strict=True) if isinstance(each, OneHot))
    code, clusters = code_of(encoders), table.division.clusters[split.test]
    return Encoded(train, validation, test, outputs, table.problem, scale, shift, one_hots, code, clusters)


def usual_bins(table: Table) -> int:
    return bins_for(sum(column.kind == "number" for column in table.features))


def fitted(table: Table, split: Split, bins: int = 0) -> list[Encoder]:
    return [fit_encoder(column.kind, column.values[split.train], bins) for column in table.features]


def code_of(encoders: Sequence[Encoder]) -> Code | None:
    places = zip(_spans(encoders), encoders, strict=True)
    numbers = [(span.start, each.bins) for span, each in places if isinstance(each, Amounts) and each.bins]
    return Code.of(numbers) if numbers else None


def features(encoders: Sequence[Encoder], columns: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """Return [rows, features]. If no column varied in training, there is one feature of zeros."""
    x = np.zeros((rows, sum(each.width for each in encoders) or 1), dtype=np.float32)
    for encoder, values, span in zip(encoders, columns, _spans(encoders), strict=True):
        encoder.write(values, x[:, span])
    return x


def _spans(encoders: Sequence[Encoder]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate((each.width for each in encoders), initial=0))]

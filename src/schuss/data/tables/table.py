"""A table as it was found (`Sheet`) and as it was understood (`Table`)."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from schuss.data.splits import stretch_of

Problem = Literal["binary", "multiclass", "regression"]
Kind = Literal["number", "category", "date"]
Matching = Literal["text", "answers", "numbers"]
type Raw = pd.Series | pa.Array
"""A DataFrame's column, or a file's trimmed text."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Every row of a file, as columns of trimmed text. The fields that a short row lacks are null."""

    name: str
    columns: list[pa.Array]
    separator: str = ""  # of delimited text only: a hint at the decimal mark
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Sheet:
    """Named columns whose cells have not been interpreted."""

    name: str
    rows: int
    cells: dict[str, Raw]
    separator: str = ""
    notes: tuple[str, ...] = ()
    target: str | None = None  # where the source itself says which column that is
    headed: bool = True  # whether the names are the source's own, and not positions


@dataclass(frozen=True)
class Notation:
    """How a column is written. A mark or an order is "" if no cell depends on it, and None while it is in doubt."""

    mark: str | None = ""
    order: str | None = ""
    unit: str = ""  # a currency, a unit or both
    calendar: str = ""  # of dates that are written as numbers
    matching: Matching = "text"  # which spellings of a category are the same
    first_year: int = 1969  # of the hundred that two digits can mean
    codes: tuple[float, ...] = ()  # numbers that stand for a blank


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers, category codes, or dates in days since 1970: always float64, with NaN for a blank."""

    name: str
    kind: Kind
    values: np.ndarray
    notation: Notation = Notation()
    labels: tuple[str, ...] = ()  # by code
    strays: dict[str, int] = field(default_factory=dict)  # how often each cell occurs that did not fit the kind


@dataclass(frozen=True, eq=False)
class Division:
    """Which rows a split keeps together."""

    blocks: np.ndarray  # rows with the same number are never parted
    chronological: bool = False  # whether the numbers are in order of time, and a split trains on the past
    gap: int | None = None  # if they are in an order, and a split takes stretches of it that lie so far apart
    group: str | None = None  # the column whose values Schuss found to be subjects
    notes: tuple[str, ...] = ()

    @property
    def clusters(self) -> np.ndarray:
        """A number for each row, which those that depend on each other share."""
        is_ordered = self.chronological or self.gap is not None
        return stretch_of(self.blocks, self.blocks.max() + 1) if is_ordered else self.blocks


@dataclass(frozen=True)
class Table:
    """A prediction problem, and an account of how its source was understood."""

    name: str
    target_name: str
    problem: Problem
    rows: int
    classes: tuple[str, ...]
    columns: dict[str, str] = field(hash=False)
    notes: tuple[str, ...]
    digest: str
    features: tuple[Column, ...] = field(repr=False, compare=False)
    target: np.ndarray = field(repr=False, compare=False)  # class indices, or float64 values
    division: Division = field(repr=False, compare=False)
    dropped: np.ndarray = field(repr=False, compare=False)  # the source's rows that had no target or no time
    headed: bool
    target_position: int  # among the source's columns, from 0

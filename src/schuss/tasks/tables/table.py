"""A table as it was found (`Sheet`) and as it was understood (`Table`)."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

Problem = Literal["binary", "multiclass", "regression"]
Kind = Literal["number", "category", "date"]


@dataclass(frozen=True, eq=False)
class Sheet:
    """Named columns whose cells have not been interpreted."""

    name: str
    cells: pd.DataFrame
    separator: str = ""  # of delimited text only: a hint at the decimal mark
    notes: tuple[str, ...] = ()
    target: str | None = None  # where the source itself says which column that is


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers, category codes, or dates in days since 1970: always float64, with NaN for a blank."""

    kind: Kind
    values: np.ndarray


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
    blocks: np.ndarray = field(repr=False, compare=False)  # rows with the same number are never parted
    chronological: bool  # whether the blocks are moments, numbered in order of time

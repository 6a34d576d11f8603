"""The ways of writing a blank: as a word, or as a number that no measurement could be."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from schuss.data.tables.cells import TEXT, Cells, blanked, flags
from schuss.data.tables.numerals import PLAIN, any_numbers
from schuss.data.tables.table import Column, Raw

BLANKS = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "N.A.", "n.a.", "<NA>", "NaN", "nan", "NAN", "NaT", "NULL", "null", "\\N"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)
_NINES = re.compile(r"-?9+[6-9](\.9+|\.25)?|-9")
_MOST_CODES, _NEAREST = 3, 10


class Blanks:
    """The usual ways of writing a blank, and a user's further words and numbers."""

    def __init__(self, missing: Collection[str], but: Collection[str] = ()) -> None:
        self._words = pa.array([*BLANKS.difference(but), *missing], TEXT)
        self._codes = [float(word) for word in missing if re.fullmatch(PLAIN, word)]

    def cells(self, raw: Raw, decimal: str | None) -> Cells:
        cells = Cells(_typed(raw) if isinstance(raw, pd.Series) else raw)
        if cells.is_text:
            cells = Cells(blanked(cells.array, flags(pc.is_in(cells.array, self._words))))
        if not self._codes or cells.is_moments:
            return cells
        coded = np.isin(any_numbers(cells, decimal).values, self._codes)  # -999 may be written -999,00
        return Cells(blanked(cells.array, coded))


def codes_in(values: np.ndarray) -> tuple[float, ...]:
    """Return the numbers that stand for a blank, such as -200 or 9999: the few that lie far outside the others."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not any(_NINES.fullmatch(f"{end:.15g}") or (end < 0 and end % 1 == 0) for end in (low, high)):
        return ()
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    below = next((at for at in range(_MOST_CODES, 0, -1) if _are_codes(distinct, counts, at, 1)), 0)
    distinct, codes, counts = distinct[below:], distinct[:below], counts[below:]
    above = next((at for at in range(_MOST_CODES, 0, -1) if _are_codes(distinct[::-1], counts[::-1], at, -1)), 0)
    return (*codes.tolist(), *distinct[len(distinct) - above :].tolist())


def _are_codes(distinct: np.ndarray, counts: np.ndarray, first: int, direction: int) -> bool:
    """Of the first few of some sorted values."""
    codes, rest = distinct[:first], distinct[first:]
    if len(rest) < 5:
        return False
    gap, is_repeated = abs(rest[0] - codes[-1]), counts[:first].sum() > first
    is_far = gap > abs(rest[-1] - rest[0])
    are_nines = np.array([bool(_NINES.fullmatch(f"{code:.15g}")) for code in codes])
    if are_nines.all() and is_far:
        return True
    if direction < 0 or not is_repeated or not all((codes < 0) & (are_nines | (codes % 1 == 0))):
        return False
    is_apart = gap > 5 * np.diff(rest[:_NEAREST]).mean()
    is_heaped = len(rest) > _NEAREST and counts[:first].min() > 3 * counts[first : first + 3].max()
    return bool((is_far and counts[:first].min() > 1) or (rest[0] >= 0 and (is_apart or is_heaped)))


def without_codes(column: Column) -> Column:
    if column.kind != "number" or not (codes := codes_in(column.values)):
        return column
    values = np.where(np.isin(column.values, codes), np.nan, column.values)
    return replace(column, values=values, notation=replace(column.notation, codes=codes))


def _typed(cells: pd.Series) -> pa.Array:
    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    if cells.dtype == object:
        binary = pd.api.types.infer_dtype(cells) == "bytes"
        cells = cells.str.decode("utf-8", "backslashreplace") if binary else cells.infer_objects()
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if cells.dtype.kind == "f":
        return pa.array(cells.to_numpy(np.float64, na_value=np.nan), from_pandas=True)
    if cells.dtype.kind == "M":
        array = pa.array(pd.to_datetime(cells, utc=True).dt.tz_localize(None))
    elif cells.dtype.kind in "iu":
        array = pa.array(cells)  # long serial numbers differ in digits that a float does not keep
    else:
        array = pc.utf8_trim_whitespace(pa.array(cells.astype("string"), TEXT))
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array

"""From a source's column to `Cells`, with every way of writing a blank made null."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from schuss.data.tables.cells import TEXT, Cells, blanked, flags
from schuss.data.tables.numerals import PLAIN, any_numbers
from schuss.data.tables.table import Raw

BLANKS = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "N.A.", "n.a.", "<NA>", "NaN", "nan", "NAN", "NaT", "NULL", "null", "\\N"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)


class Blanks:
    """The usual ways of writing a blank, and a user's further words and numbers."""

    def __init__(self, missing: Collection[str]) -> None:
        self._words = pa.array([*BLANKS, *missing], TEXT)
        self._codes = [float(word) for word in missing if re.fullmatch(PLAIN, word)]

    def cells(self, raw: Raw, decimal: str | None) -> Cells:
        cells = Cells(_typed(raw) if isinstance(raw, pd.Series) else raw)
        if cells.is_text:
            cells = Cells(blanked(cells.array, flags(pc.is_in(cells.array, self._words))))
        if not self._codes or cells.is_moments:
            return cells
        coded = np.isin(any_numbers(cells, decimal).values, self._codes)  # -999 may be written -999,00
        return Cells(blanked(cells.array, coded))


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

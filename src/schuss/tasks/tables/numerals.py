"""Numbers as people write them: 1,234.5, 1.234,5, $12, (7.5), 40 kg."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from schuss.errors import InputError
from schuss.tasks.tables.cells import is_numeric, mostly_read
from schuss.tasks.tables.table import Sheet

PLAIN = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?(?i:inf|infinity)"
EITHER_WAY = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
CURRENCIES = "$€£¥₹"
UNIT = r"^([-+]?[0-9.,][0-9.,' ]*?) ?([^0-9.,+\- ][^0-9]{0,12}[23]?)$"


class _Numerals(NamedTuple):
    values: np.ndarray  # with a decimal point, where the mark is in doubt
    bare: pd.Series  # the text without units and odd signs
    mark: str | None  # "" if no cell has one, None if in doubt


def read_numbers(
    sheet: Sheet, columns: Mapping[str, pd.Series], decimal: str | None, labels: Collection[str]
) -> dict[str, np.ndarray]:
    """Return every column that holds numbers as float64, with NaN where a cell is not one.

    The columns are read together because those that show their decimal mark settle it for those that do not.
    The mark does not matter in the columns whose numbers are only `labels`.
    """
    numbers, doubtful, shown = {}, {}, set()
    for column, cells in columns.items():
        if is_numeric(cells):
            numbers[column] = cells.to_numpy(dtype=np.float64, na_value=np.nan)
        elif cells.dtype.kind != "M":
            values, bare, mark = _plain(cells, decimal) or _dressed(cells, decimal)
            if mostly_read(cells, ~np.isnan(values)):
                numbers[column] = values
                if mark is None and column not in labels:
                    doubtful[column] = bare
                elif mark:
                    shown.add(mark)
    for column, bare in doubtful.items():
        has_point = bool(bare.str.contains(".", regex=False).any())
        mark = _settle(has_point, shown, sheet.separator)
        if mark is None:
            example = bare[bare.str.fullmatch(EITHER_WAY)].iloc[0]
            raise InputError(
                f'"{example}" in column "{column}" of {sheet.name} may have a decimal mark or a thousands '
                "separator; give the decimal mark with --decimal . or --decimal ,"
            )
        if mark == ",":
            numbers[column] = _values(bare, mark)
    return numbers


def force_numbers(cells: pd.Series, decimal: str | None) -> np.ndarray:
    """Return whatever numbers a column holds, however few."""
    return _dressed(cells.astype("str"), decimal).values


def _settle(has_point: bool, shown: set[str], separator: str) -> str | None:
    """Choose the decimal mark of a column whose every mark could be a thousands separator, as in 1.234."""
    if has_point and not separator:  # a workbook's own numbers have points, whatever its text has
        return None if "," in shown else "."
    if len(shown) == 1:
        return next(iter(shown))
    return "." if separator == "," or (has_point and separator != ";" and not shown) else None


def _plain(text: pd.Series, decimal: str | None) -> _Numerals | None:
    """Read a column as programs write it, if it is so written. This is several times quicker."""
    cells = pa.array(text)
    try:
        values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    points = pc.sum(pc.match_substring(cells, ".")).as_py()
    if not points:
        return _Numerals(values, text, "")
    if decimal:
        return _Numerals(values, text, ".") if decimal == "." else None
    doubtful = pc.sum(pc.match_substring_regex(cells, f"^{EITHER_WAY}$")).as_py()
    return _Numerals(values, text, None if doubtful == points else ".")


def _dressed(text: pd.Series, decimal: str | None) -> _Numerals:
    codes, distinct = text.factorize()
    bare = _undressed(pd.Series(distinct))
    mark = decimal or _mark(bare)
    values = np.append(_values(bare, mark or "."), np.nan)[codes]
    return _Numerals(values, pd.Series(bare.array.take(codes, allow_fill=True)), mark)


def _mark(bare: pd.Series) -> str | None:
    marked = bare[bare.str.contains(r"[0-9][.,]|[.,][0-9]")]
    either = marked.str.fullmatch(EITHER_WAY)
    votes = {mark: marked[~either].str.fullmatch(_pattern(mark)).sum() for mark in ".,"}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    return None if either.any() else ""


def _undressed(text: pd.Series) -> pd.Series:
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC").str.replace("[−–]", "-", regex=True).str.replace("’", "'")
    if sum(text.str.contains(sign, regex=False).any() for sign in CURRENCIES) == 1:
        text = text.str.replace(f" ?[{CURRENCIES}] ?", "", regex=True)
    text = text.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(r"^(.*[0-9])-$", r"-\1", regex=True)
    # A unit can go if it is the only one and the rule. "3 kg" beside "20 g", or "2k" beside "900", cannot.
    units = text[text.str.fullmatch(UNIT)].str.replace(UNIT, r"\2", regex=True)
    if units.nunique() == 1 and len(units) >= 0.9 * text.str.contains("[0-9]").sum():
        text = text.str.replace(UNIT, r"\1", regex=True)
    return text


def _pattern(mark: str) -> str:
    gap = "[, ']" if mark == "." else "[. ']"
    grouped = f"[1-9][0-9]{{0,2}}({gap}[0-9]{{2,3}})*{gap}[0-9]{{3}}"
    return f"[-+]?{grouped}([{mark}][0-9]*)?|" + PLAIN.replace(r"\.", f"[{mark}]")


def _values(bare: pd.Series, mark: str) -> np.ndarray:
    digits = bare.where(bare.str.fullmatch(_pattern(mark)))
    if mark == "," or digits.str.contains("[, ']").any():
        digits = digits.str.replace("[, ']" if mark == "." else "[. ']", "", regex=True).str.replace(",", ".")
    # Arrow's cast is correctly rounded, so text gives the very floats that were saved.
    return digits.astype("float64[pyarrow]").to_numpy(dtype=np.float64, na_value=np.nan)

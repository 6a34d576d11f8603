"""Numbers as people write them: 1,234.5, 1.234,5, $12, (7.5), 40 kg."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from schuss.errors import InputError
from schuss.tasks.tables.cells import is_numeric, mostly_read
from schuss.tasks.tables.table import Sheet

PLAIN = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?(?i:inf|infinity)"
EITHER_WAY = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
UNIT = r"^([-+]?[0-9.,][0-9.,' ]*?) ?([^0-9.,+\- ][^0-9]{0,12}[23]?)$"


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
        elif cells.dtype.kind != "M" and cells.str.contains(r"[0-9０-９]").any():
            bare, mark = _bare(cells, decimal)
            values = _values(bare, mark or ".")
            if mostly_read(cells, ~np.isnan(values)):
                numbers[column] = values
                if mark is None and column not in labels:
                    doubtful[column] = bare
                elif mark:
                    shown.add(mark)
    for column, bare in doubtful.items():
        example = bare[bare.str.fullmatch(EITHER_WAY)].iloc[0]
        mark = _settle(example, shown, sheet.separator)
        if mark is None:
            raise InputError(
                f'"{example}" in column "{column}" of {sheet.name} may have a decimal mark or a thousands '
                "separator; give the decimal mark with --decimal . or --decimal ,"
            )
        numbers[column] = _values(bare, mark)
    return numbers


def force_numbers(cells: pd.Series, decimal: str | None) -> np.ndarray:
    """Return whatever numbers a column holds, however few."""
    bare, mark = _bare(cells.astype("str"), decimal)
    return _values(bare, mark or ".")


def _settle(example: str, shown: set[str], separator: str) -> str | None:
    if "." in example and separator in ("", ","):
        return "."
    if len(shown) == 1:
        return next(iter(shown))
    return "." if separator == "," or ("." in example and separator != ";" and not shown) else None


def _bare(text: pd.Series, decimal: str | None) -> tuple[pd.Series, str | None]:
    """Return the cells without units and odd signs, and their decimal mark: "" if none, None if in doubt."""
    if not text.dropna().str.fullmatch(PLAIN).all():
        codes, distinct = text.factorize()
        text = pd.Series(_undressed(pd.Series(distinct)).array.take(codes, allow_fill=True))
    if decimal:
        return text, decimal
    marked = text[text.str.contains(r"[0-9][.,]|[.,][0-9]")]
    either = marked.str.fullmatch(EITHER_WAY)
    votes = {mark: marked[~either].str.fullmatch(_pattern(mark)).sum() for mark in ".,"}
    if any(votes.values()):
        return text, max(votes, key=votes.__getitem__)
    return text, None if either.any() else ""


def _undressed(text: pd.Series) -> pd.Series:
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC").str.replace("[−–]", "-", regex=True).str.replace("’", "'")
    text = text.str.replace(r" ?[$€£¥₹] ?", "", regex=True)
    text = text.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(
        r"^(.*[0-9])-$", r"-\1", regex=True
    )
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
    # Arrow's cast is correctly rounded, as pandas' own parser is not: text gives the very floats that were saved.
    return digits.astype("float64[pyarrow]").to_numpy(dtype=np.float64, na_value=np.nan)

"""Numbers as people write them: 1,234.5, 1.234,5, $12, (7.5), 40 kg."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schuss.data.tables.cells import Cells, contains, flags, floats, matches, normalised, only
from schuss.data.tables.table import Column, Notation, Sheet
from schuss.errors import InputError

PLAIN = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?(?i:inf|infinity)"
EITHER_WAY = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
CURRENCIES = "$€£¥₹"
UNIT = r"^([-+]?[0-9.,][0-9.,' ]*?) ?([^0-9.,+\- ][^0-9]{0,12}[23]?)$"
_HOPELESS = "^([A-HJ-Za-hj-z]|[Ii][^Nn]|[0-9]+[-/:][0-9])"  # words and dates, as far as their beginning shows
_GLANCE = 8  # cells


class Numerals(NamedTuple):
    values: np.ndarray  # NaN where a cell is not a number; with a decimal point, where the mark is in doubt
    notation: Notation


def read_numbers(cells: Cells, decimal: str | None) -> Numerals | None:
    """Return a column's numbers, if it mostly holds them."""
    if plain := _plain(cells, decimal):
        return plain
    if cells.is_moments or not cells.mostly(~contains(cells.spellings, _HOPELESS)):
        return None
    values, notation = _dressed(cells.spellings, decimal)
    return Numerals(cells.spread(values), notation) if cells.mostly(~np.isnan(values)) else None


def any_numbers(cells: Cells, decimal: str | None) -> Numerals:
    """Return whatever numbers a column holds, however few."""
    if plain := _plain(cells, decimal):
        return plain
    values, notation = _dressed(cells.spellings, decimal)
    return Numerals(cells.spread(values), notation)


def settled_mark(sheet: Sheet, column: str, cells: Cells, shown: Collection[str]) -> str:
    """Choose the decimal mark of a column whose every mark could be a thousands separator, as in 1.234.

    `shown` are the marks of the columns that leave no doubt.
    """
    has_point, separator = flags(pc.match_substring(cells.array, ".")).any(), sheet.separator
    if has_point and not separator:  # a workbook's own numbers have points, whatever its text has
        if "," not in shown:
            return "."
    elif len(shown) == 1:
        return next(iter(shown))
    elif not shown and (separator == "," or (has_point and separator != ";")):
        return "."
    raise _doubt(sheet, column, only(_undressed(cells.spellings)[0], EITHER_WAY).drop_null()[0])


def refuse_mixed_marks(sheet: Sheet, column: Column, cells: Cells, shown: Collection[str]) -> None:
    """Stop at a "6,096" among decimal points, if other cells have decimal commas; and the other way round."""
    other, bare = "." if column.notation.mark == "," else ",", _undressed(cells.spellings)[0]
    is_shown = other in shown or any(re.fullmatch(f"-?[0-9]+[{other}][0-9]+", stray) for stray in column.strays)
    is_grouped = contains(bare, f"[{other}][0-9]{{3}}[.,]").any()  # which shows that it separates thousands
    if is_shown and not is_grouped and len(found := only(bare, EITHER_WAY.replace(".,", other)).drop_null()):
        raise _doubt(sheet, column.name, found[0])


def _doubt(sheet: Sheet, column: str, example: object) -> InputError:
    return InputError(
        f'"{example}" in column "{column}" of {sheet.name} may have a decimal mark or a thousands '
        "separator; give the decimal mark with --decimal . or --decimal ,"
    )


def _plain(cells: Cells, decimal: str | None) -> Numerals | None:
    """Read a column as programs write it, if it is so written. This is many times quicker."""
    text = cells.array
    if not cells.is_text:
        return None if cells.is_moments else Numerals(floats(text), Notation())
    glance = [cell for cell in text[:_GLANCE].to_pylist() if cell]
    mark = decimal or ("," if any("," in cell for cell in glance) else ".")
    # A cast that fails costs more than all the rest, since it goes on to the end.
    if not cells.filled or not all(re.fullmatch(PLAIN, cell.replace(mark, ".")) for cell in glance):
        return None
    if mark == "," and flags(pc.match_substring(text, ".")).any():
        return None
    try:
        values = floats(pc.replace_substring(text, ",", ".") if mark == "," else text)
    except pa.ArrowInvalid:
        return None
    if decimal or any(mark in cell and not re.fullmatch(EITHER_WAY, cell) for cell in glance):
        return Numerals(values, Notation(mark=mark))
    marked = text.filter(pc.match_substring(text, mark))
    if not len(marked):
        return Numerals(values, Notation())
    if not matches(marked, EITHER_WAY).all():
        return Numerals(values, Notation(mark=mark))
    return Numerals(values, Notation(mark=None)) if mark == "." else None


def _dressed(text: pa.Array, decimal: str | None) -> Numerals:
    bare, unit = _undressed(text)
    mark = decimal or _mark(bare)
    return Numerals(_values(bare, mark or "."), Notation(mark=mark, unit=unit))


def _mark(bare: pa.Array) -> str | None:
    marked = bare.filter(contains(bare, "[0-9][.,]|[.,][0-9]"))
    either = matches(marked, EITHER_WAY)
    votes = {mark: matches(marked.filter(~either), _pattern(mark)).sum() for mark in ".,"}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    return None if either.any() else ""


def _undressed(text: pa.Array) -> tuple[pa.Array, str]:
    """Return the text without odd signs, its currency and its unit, and those two."""
    replace = pc.replace_substring_regex
    text = pc.replace_substring(replace(normalised(text), "[−–]", "-"), "’", "'")
    currencies = [sign for sign in CURRENCIES if flags(pc.match_substring(text, sign)).any()]
    dress = currencies[0] if len(currencies) == 1 else ""
    if dress:
        text = replace(text, f" ?[{dress}] ?", "")
    text = replace(replace(text, r"^\((.*)\)$", r"-\1"), r"^(.*[0-9])-$", r"-\1")
    # A unit can go if it is the only one and the rule. "3 kg" beside "20 g", or "2k" beside "900", cannot.
    units = replace(text.filter(contains(text, UNIT)), UNIT, r"\2")
    if len(units.unique()) == 1 and len(units) >= 0.9 * contains(text, "[0-9]").sum():
        return replace(text, UNIT, r"\1"), dress + units[0].as_py()
    return text, dress


def _pattern(mark: str) -> str:
    grouped = f"[1-9][0-9]{{0,2}}({_gap(mark)}[0-9]{{2,3}})*{_gap(mark)}[0-9]{{3}}"
    return f"[-+]?{grouped}([{mark}][0-9]*)?|" + PLAIN.replace(r"\.", f"[{mark}]")


def _gap(mark: str) -> str:
    return "[, ']" if mark == "." else "[. ']"


def _values(bare: pa.Array, mark: str) -> np.ndarray:
    digits = pc.replace_substring_regex(only(bare, _pattern(mark)), _gap(mark), "")
    return floats(pc.replace_substring(digits, ",", "."))

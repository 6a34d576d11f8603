"""Each column's cells as numbers, categories or dates."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from schuss.data.tables.blanks import Blanks
from schuss.data.tables.cells import Cells
from schuss.data.tables.dates import calendar_of, numbers_as_dates, read_dates, settled_order
from schuss.data.tables.labels import categorise, categorise_numbers
from schuss.data.tables.names import listed
from schuss.data.tables.numerals import Numerals, any_numbers, read_numbers, refuse_mixed_marks, settled_mark
from schuss.data.tables.table import Column, Kind, Notation, Sheet
from schuss.errors import InputError

LARGEST = 1e150  # squares of anything larger overflow


def read_columns(
    sheet: Sheet,
    names: Iterable[str],
    kinds: Mapping[str, Kind],
    blanks: Blanks,
    decimal: str | None,
    date_order: str | None,
) -> dict[str, Column]:
    """Read each column as the kind that `kinds` gives it, or else as the kind that its cells suggest.

    The columns are read together because those that show their decimal mark, or whether the day comes first,
    settle it for those that do not.
    """
    columns = {}
    for name in names:
        raw = sheet.cells[name]
        kind = kinds.get(name, "category" if isinstance(raw, pd.Series) and raw.dtype == "category" else None)
        try:
            columns[name] = column = _read(name, cells := blanks.cells(raw, decimal), kind, decimal, date_order)
        except InputError as error:
            raise InputError(f'column "{name}" of {sheet.name} {error}') from None
        if kind in ("number", "date") and np.isnan(column.values).all():
            raise InputError(
                f'column "{name}" of {sheet.name} holds no {kind}s that can be read (it begins '
                f"{listed(cells.spellings[:3]) or 'blank'}); do not ask for it as {kind}s"
            )
    marks = {column.notation.mark for column in columns.values() if column.notation.mark}
    orders = {column.notation.order for column in columns.values() if column.notation.order}
    if any(column.notation.mark is None for column in columns.values()):
        others = (blanks.cells(raw, None) for name, raw in sheet.cells.items() if name not in columns)
        marks |= {found.notation.mark for each in others if (found := read_numbers(each, None)) and found.notation.mark}
    for name, column in columns.items():
        if not decimal and column.kind == "number" and column.notation.mark and (marks == {*".,"} or column.strays):
            refuse_mixed_marks(sheet, column, blanks.cells(sheet.cells[name], None), marks)
        if column.notation.mark is None and column.kind != "category":
            mark = settled_mark(sheet, name, blanks.cells(sheet.cells[name], None), marks)
            columns[name] = _read(name, blanks.cells(sheet.cells[name], mark), column.kind, mark, date_order)
        elif column.notation.order is None:
            cells = blanks.cells(sheet.cells[name], decimal)
            columns[name] = _read(name, cells, column.kind, decimal, settled_order(sheet, name, cells, orders))
    return columns


def _read(name: str, cells: Cells, kind: Kind | None, decimal: str | None, order: str | None) -> Column:
    numbers = read_numbers(cells, decimal)
    if kind == "category":
        return _as_categories(name, cells, numbers)
    if numbers is None and kind != "number" and (days := read_dates(cells, order)):
        return as_amounts(name, "date", cells, days)
    if numbers is None and kind is None:
        return _as_categories(name, cells, None)
    values, notation = numbers or any_numbers(cells, decimal)
    if kind == "date":
        notation = replace(notation, calendar=calendar_of(values))
        values = numbers_as_dates(values, notation.calendar)
    return as_amounts(name, kind or "number", cells, Numerals(values, notation))


def as_amounts(name: str, kind: Kind, cells: Cells, found: Numerals) -> Column:
    """Return numbers or dates as a column, in which the cells that are neither are blank."""
    usable = np.abs(found.values) < LARGEST
    return Column(name, kind, np.where(usable, found.values + 0.0, np.nan), found.notation, strays=cells.strays(usable))


def as_numbered_categories(name: str, values: np.ndarray, notation: Notation) -> Column:
    """Return a column in which "1" and "1.0" are one label."""
    codes, labels = categorise_numbers(values + 0.0)
    return Column(name, "category", codes, replace(notation, matching="numbers"), labels)


def _as_categories(name: str, cells: Cells, numbers: Numerals | None) -> Column:
    # Long serial numbers differ in digits that a float does not keep.
    if numbers and (np.abs(numbers.values) < 2**53).sum() == cells.filled:
        return as_numbered_categories(name, *numbers)
    codes, labels, matching = categorise(cells)
    return Column(name, "category", codes, Notation(matching=matching), labels)

"""What each column is: a number, a category, a date, or of no use for prediction."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from schuss.errors import InputError
from schuss.tasks.tables.cells import categorise, categorise_numbers, strays
from schuss.tasks.tables.dates import numbers_as_dates, read_dates
from schuss.tasks.tables.names import counted, listed
from schuss.tasks.tables.numerals import force_numbers, read_numbers
from schuss.tasks.tables.table import Column, Kind, Sheet

KEYS = {"id", "uid", "uuid", "guid"}
SERIALS = KEYS | {"no", "nr", "number", "index", "idx", "key", "serial", "row", "rowid", "rownames", "#"}
LARGEST = 1e150  # squares of anything larger overflow


@dataclass(frozen=True, eq=False)
class Reading:
    """A column, the labels of its categories, and the cells that did not fit its kind."""

    column: Column
    labels: tuple[str, ...] = ()
    strays: tuple[str, ...] = ()


def read_columns(
    sheet: Sheet,
    cells: Mapping[str, pd.Series],
    kinds: Mapping[str, Kind],
    decimal: str | None,
    date_order: str | None,
) -> dict[str, Reading]:
    """Read each column as the kind that `kinds` gives it, or else as the kind that its cells suggest."""
    declared = [name for name in cells if sheet.cells[name].dtype == "category"]
    kinds = {**dict.fromkeys(declared, "category"), **kinds}
    dated = {name: column for name, column in cells.items() if kinds.get(name, "date") == "date"}
    dates = read_dates(sheet.name, dated, date_order)
    undated = {name: column for name, column in cells.items() if name not in dates}
    labels = [name for name, kind in kinds.items() if kind == "category"]
    numbers = read_numbers(sheet, undated, decimal, labels)
    readings = {}
    for name, column in cells.items():
        kind = kinds.get(name) or ("date" if name in dates else "number" if name in numbers else "category")
        values = dates.get(name, numbers.get(name))
        if kind == "category":
            readings[name] = _as_categories(column, values)
            continue
        if values is None:
            values = force_numbers(column, decimal)
        if name in kinds and np.isnan(values).all():
            raise InputError(
                f'column "{name}" of {sheet.name} holds no {kind}s that can be read '
                f"(it begins {listed(column.dropna().head(3)) or 'blank'}); do not ask for it as {kind}s"
            )
        if kind == "date" and name not in dates:
            values = numbers_as_dates(values)
        usable = np.abs(values) < LARGEST
        unread = tuple(strays(column, usable).tolist()) if not usable.all() else ()
        readings[name] = Reading(Column(kind, np.where(usable, values + 0.0, np.nan)), strays=unread)
    return readings


def _as_categories(cells: pd.Series, numbers: np.ndarray | None) -> Reading:
    # "1" and "1.0" are one label, but long serial numbers differ in digits that a float does not keep.
    exact = numbers is not None and (np.abs(numbers) < 2**53).sum() == cells.count()
    codes, labels = categorise_numbers(numbers + 0.0) if numbers is not None and exact else categorise(cells)
    return Reading(Column("category", codes), labels)


def stray_note(name: str, reading: Reading) -> str:
    """Say which cells of a column were taken for blanks."""
    return (
        f'Column "{name}" holds {reading.column.kind}s, so {counted(len(reading.strays), "other cell")} '
        f"({listed(dict.fromkeys(reading.strays), 3)}) counted as blank; --categories would keep them."
    )


def judge(name: str, reading: Reading, overruled: bool) -> Column | str:
    """Return the column as a feature, or the reason to ignore it. A kind that the user chose stands."""
    column = reading.column
    known = column.values[~np.isnan(column.values)]
    if not len(known):
        return "empty"
    if (column.values == column.values[0]).all():
        return "constant"
    if overruled:
        return column
    words = re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][a-z]*|#", name)
    last = words[-1].lower() if words else ""
    if column.kind == "number" and len(known) > 10 and (known == np.round(known)).all():
        distinct = len(pd.unique(known))
        unique = distinct >= 0.95 * len(known)
        counting = np.mean(np.diff(known) == 1) >= 0.9
        unnamed = name in ("column 1", "Unnamed: 0")
        # A short run of years counts up too, and is a real feature.
        if counting and (last in SERIALS or (unique and (known[0] <= 1 or len(known) > 300))):
            return "row counter"
        if unique and (last in SERIALS or name.startswith("Unnamed: ")):
            return "identifier"
        if unnamed and known[-1] < 3 * len(known) and (np.diff(known) > 0).all():
            return "row counter"
        if last in KEYS:
            column = Column("category", categorise_numbers(column.values)[0])
    if column.kind == "category":
        counts = np.unique(known, return_counts=True)[1]
        if len(counts) > 10 and counts[counts >= 5].sum() < 0.2 * len(known):
            sample = reading.labels[:: len(reading.labels) // 1000 + 1]
            if sum(" " in label for label in sample) > len(sample) / 2:
                return "free text"
            return "identifier" if len(counts) >= 0.5 * len(known) else "too many rare values"
    return column

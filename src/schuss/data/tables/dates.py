"""Dates in their usual spellings, as days since 1970."""

from collections.abc import Collection
from itertools import product

import numpy as np
import pandas as pd

from schuss.data.tables.cells import Cells, contains
from schuss.data.tables.numerals import Numerals
from schuss.data.tables.table import Notation, Sheet
from schuss.errors import InputError

SHAPE = (
    r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]|[0-9]{4}-[0-9]{2}$|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}"
    r"|[0-9]{1,2}[-/][0-9]{1,2}[-/][0-9]{2}|[0-9]{2}\.[0-9]{2}\.[0-9]{2}|[0-9]{1,2}:[0-9]{2}"
    r"|([0-9]{1,2}[- ]?)?(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ]?[0-9]{1,2}"
)
CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
CLEAR = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y"),
    *(form.format(month) for month in ("%b", "%B") for form in ("%d {} %Y", "{} %d, %Y", "{} %d %Y", "{} %Y")),
)
ORDERS = {
    order: tuple(f"%{order[0]}{gap}%{order[1]}{gap}%{year}" for gap in "/.-" for year in "Yy")
    for order in ("dmy", "mdy")
}
SPREADSHEET_EPOCH = 25_569
CALENDARS = {"years": 3e3, "serials": 1e5, "%Y%m": 1e7, "%Y%m%d": 1e8, "seconds": 1e11, "milliseconds": np.inf}
"""The ways of writing a date as a number, each with the size that its numbers stay below."""


def read_dates(cells: Cells, order: str | None, first_year: int | None = None) -> Numerals | None:
    """Return a column's dates, if it mostly holds them. Given the training rows' `first_year`, any will do."""
    if cells.is_moments:
        return Numerals(_days(pd.to_datetime(cells.array.to_pandas(), utc=True)), Notation())
    if not cells.is_text:
        return None
    enough = np.any if first_year else cells.mostly
    shaped = contains(cells.spellings, f"^({SHAPE})")
    if not enough(shaped):
        return None
    parsed = {key: _parse(cells, shaped, key) for key in ([order] if order else ORDERS)}
    readings = {key: days for key, (days, _) in parsed.items()}
    counts = {key: cells.counts[np.isfinite(days)].sum() for key, days in readings.items()}
    best = max(counts, key=counts.__getitem__)
    if not enough(np.isfinite(readings[best])):
        return None
    found: str | None = best
    if not order and len(set(counts.values())) == 1:
        found = "" if np.array_equal(readings["dmy"], readings["mdy"], equal_nan=True) else None
    days, is_short = parsed[best]
    if is_short.any():
        moments = pd.Series(pd.to_datetime(np.round(days[is_short] * 86_400e6), unit="us"))
        first_year = first_year or _first_year(moments.dt.year.to_numpy())
        for centuries, own in moments.groupby((first_year + 99 - moments.dt.year) // 100):
            days[np.flatnonzero(is_short)[own.index]] = _days(own + pd.DateOffset(years=100 * centuries))
    return Numerals(cells.spread(days), Notation(order=found, first_year=first_year or Notation.first_year))


def _first_year(years: np.ndarray) -> int:
    """Of the century in which years of two digits lie closest together, with their middle not after 2040."""
    seen = np.unique(years % 100)
    gaps = np.diff(seen, append=seen[0] + 100)
    if gaps.max() < 5:
        raise InputError("has years of two digits from all of a century; save its dates with four")
    middle = (seen[gaps.argmax()] + gaps.max() // 2 + 50) % 100
    return int(middle + (2000 if middle <= 40 else 1900) - 50)


def settled_order(sheet: Sheet, column: str, cells: Cells, shown: Collection[str]) -> str:
    """Choose between day and month first where both fit. `shown` are the orders of the columns that leave no doubt."""
    if len(shown) == 1:
        return next(iter(shown))
    day_first, month_first = (_parse(cells, contains(cells.spellings, f"^({SHAPE})"), order)[0] for order in ORDERS)
    example = cells.spellings[np.argmax(np.nan_to_num(np.abs(day_first - month_first)))]
    raise InputError(
        f'"{example}" in column "{column}" of {sheet.name} may have the day or the month first; '
        "say which with --date-order dmy or --date-order mdy"
    )


def calendar_of(values: np.ndarray) -> str:
    """Take 2024 for a year, 45322 for a spreadsheet's day, 20240131 for a date and 1706659200 for Unix time."""
    known = values[np.isfinite(values)]
    size = np.median(known) if len(known) else 0
    return next(name for name, limit in CALENDARS.items() if size < limit)


def numbers_as_dates(values: np.ndarray, calendar: str) -> np.ndarray:
    if calendar == "years":
        return (values - 1970) * 365.2425
    if calendar == "serials":
        return values - SPREADSHEET_EPOCH
    if calendar.startswith("%"):
        digits = pd.Series(values).astype("str").str.removesuffix(".0")
        return _days(pd.to_datetime(digits, format=calendar, errors="coerce", utc=True))
    return values / (86_400 if calendar == "seconds" else 86_400_000)


def _parse(cells: Cells, shaped: np.ndarray, order: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the days of each spelling, and whether its year has two digits."""
    is_short = np.zeros(len(shaped), bool)
    days, pending = np.full(len(shaped), np.nan), cells.spellings.to_pandas()[shaped]
    timed = (f"{day} {clock}" for day, clock in product(ORDERS[order] + CLEAR, CLOCKS))
    for form in ("ISO8601", *ORDERS[order], *CLEAR, *timed, *CLOCKS):
        if pending.empty:
            break
        sample = pending.iloc[:: len(pending) // 50 + 1]
        if pd.to_datetime(sample, format=form, errors="coerce", utc=True).notna().any():
            parsed = _days(pd.to_datetime(pending, format=form, errors="coerce", utc=True))
            days[pending.index], is_short[pending.index] = parsed, np.isfinite(parsed) & ("%y" in form)
            pending = pending[np.isnan(parsed)]
    return days, is_short


def _days(moments: pd.Series) -> np.ndarray:
    return (moments.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")

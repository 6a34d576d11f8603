"""Dates in their usual spellings, as days since 1970."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from schuss.errors import InputError
from schuss.tasks.tables.cells import mostly_read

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
EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
SPREADSHEET_EPOCH = 25_569


def read_dates(name: str, columns: Mapping[str, pd.Series], order: str | None) -> dict[str, np.ndarray]:
    """Return every column that holds dates, with NaN where a cell is not one.

    The columns are read together because those that show whether the day comes first settle it for the rest.
    """
    dates, doubtful, shown = {}, {}, set()
    for column, cells in columns.items():
        if cells.dtype.kind == "M":
            dates[column] = _days(pd.to_datetime(cells, utc=True))
        elif cells.dtype == "str" and mostly_read(cells, cells.str.match(SHAPE).to_numpy(dtype=bool)):
            readings = {key: _parse(cells, key) for key in ([order] if order else ORDERS)}
            counts = {key: np.isfinite(days).sum() for key, days in readings.items()}
            best = max(counts, key=counts.__getitem__)
            if not mostly_read(cells, np.isfinite(readings[best])):
                continue
            dates[column] = readings[best]
            if len(set(counts.values())) > 1:
                shown.add(best)
            elif not order and not np.array_equal(readings["dmy"], readings["mdy"], equal_nan=True):
                doubtful[column] = readings
    for column, readings in doubtful.items():
        if len(shown) != 1:
            example = columns[column].iloc[np.nanargmax(np.abs(readings["dmy"] - readings["mdy"]))]
            raise InputError(
                f'"{example}" in column "{column}" of {name} may have the day or the month first; '
                "say which with --date-order dmy or --date-order mdy"
            )
        dates[column] = readings[next(iter(shown))]
    return dates


def numbers_as_dates(values: np.ndarray) -> np.ndarray:
    """Read 2024 as a year, 45322 as a spreadsheet's day, 20240131 as a date and 1706659200 as Unix time."""
    size = np.nanmedian(values)
    if size < 3e3:
        return (values - 1970) * 365.2425
    if size < 1e5:
        return values - SPREADSHEET_EPOCH
    if size < 1e8:
        digits = pd.Series(values).astype("str").str.removesuffix(".0")
        return _days(pd.to_datetime(digits, format="%Y%m%d" if size > 1e7 else "%Y%m", errors="coerce", utc=True))
    return values / (86_400 if size < 1e11 else 86_400_000)


def _parse(text: pd.Series, order: str) -> np.ndarray:
    codes, distinct = text.factorize()
    days = np.full(len(distinct) + 1, np.nan)  # the last is for the blanks, whose code is -1
    pending = pd.Series(distinct)
    pending = pending[pending.str.match(SHAPE)]
    timed = (f"{day} {clock}" for day, clock in product(ORDERS[order] + CLEAR, CLOCKS))
    for form in ("ISO8601", *ORDERS[order], *CLEAR, *timed, *CLOCKS):
        if pending.empty:
            break
        sample = pending.iloc[:: len(pending) // 50 + 1]
        if pd.to_datetime(sample, format=form, errors="coerce", utc=True).notna().any():
            parsed = _days(pd.to_datetime(pending, format=form, errors="coerce", utc=True))
            days[pending.index] = parsed
            pending = pending[np.isnan(parsed)]
    return days[codes]


def _days(moments: pd.Series) -> np.ndarray:
    elapsed = moments.astype("datetime64[us, UTC]") - EPOCH
    return (elapsed / pd.Timedelta(days=1)).to_numpy(dtype=np.float64, na_value=np.nan)

"""Finds the table in a grid of text: below the titles, above the totals, with or without a header."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from schuss.errors import InputError
from schuss.tasks.tables.cells import BLANKS, PLACEHOLDERS
from schuss.tasks.tables.names import counted, distinct_names, listed, tidy
from schuss.tasks.tables.table import Sheet

TOP = 30  # rows in which the table must begin
SAMPLE = 200
FIGURE = re.compile(r"[-−+($€£¥\s]*[.,]?\d[\d\s.,:/eET+-]*[%)Z]?")
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean)( \(.*\))?:?", re.IGNORECASE)


def find_table(grid: Sheet, header: bool | None, named: Collection[str]) -> Sheet:
    """Return the rows of data under their names, with a note of any other row that held something."""
    cells = pd.DataFrame({key: column.str.strip() for key, column in grid.cells.items()}, copy=False)
    present = cells.notna().to_numpy(dtype=bool)
    filled = present & cells.ne("").to_numpy(dtype=bool)
    if not filled.any():
        raise InputError(f"{grid.name} is empty; save the table again")
    occupied = np.flatnonzero(filled.any(axis=1))
    if len(occupied) < len(cells):
        cells, present, filled = cells.iloc[occupied], present[occupied], filled[occupied]
    sample = cells.head(SAMPLE).to_numpy(dtype=object, na_value="")
    names_at, start = _beginning(sample, header, named)
    end = _end(cells, start)
    labels = [""] * cells.shape[1] if names_at is None else list(sample[names_at])

    notes = []
    skipped = [row for row in (*range(start), *range(end, len(cells))) if row != names_at]
    if skipped:
        texts = [" ".join(cells.iloc[row].dropna()).strip() for row in skipped]
        notes.append(f"Skipped {counted(len(skipped), 'row')} around the data: {listed(texts, 3)}.")
    if names_at is None:
        notes.append("There is no header, so columns are named by position (--header says otherwise).")
    rows = np.arange(start, end)
    rows = rows[~_repeats(cells.iloc[start:end], labels)]
    used = filled[rows].any(axis=0)
    if grid.separator and len(rows):
        lengths = present[rows].sum(axis=1)
        usual = int(np.bincount(lengths).argmax())
        named_width = usual if names_at is None else int(present[names_at].sum())
        if named_width == usual - 1 and used[usual - 1]:
            labels = ["", *labels[:-1]]  # R writes no name over its row names
        width = max(usual, named_width)
        shifted = rows[filled[rows, width:].any(axis=1)]
        if len(shifted):
            raise InputError(
                f"row {cells.index[shifted[0]] + 1:,} of {grid.name} has {present[shifted[0]].sum()} fields "
                f"where the others have {width}; quote any value that holds a separator"
            )
        uneven = rows[lengths != usual]
        if len(uneven):
            notes.append(
                f"{counted(len(uneven), 'row')}, from row {cells.index[uneven[0]] + 1:,} on, lacked the "
                f"usual {usual} fields, and were read from the left."
            )
    keep = used | np.array([bool(label) for label in labels])
    names = distinct_names(label for label, kept in zip(labels, keep, strict=True) if kept)
    body = cells.iloc[start:end] if len(rows) == end - start else cells.iloc[rows]
    table = body.loc[:, keep].set_axis(names, axis="columns").reset_index(drop=True)
    return Sheet(grid.name, table, grid.separator, tuple(notes))


def _beginning(sample: np.ndarray, header: bool | None, named: Collection[str]) -> tuple[int | None, int]:
    """Return the header's row, if there is one, and the first row of data."""
    filled = sample != ""
    figures = np.vectorize(lambda cell: bool(FIGURE.fullmatch(cell)))(sample)
    words = ~figures & ~np.vectorize((BLANKS | PLACEHOLDERS).__contains__)(sample)
    numeric = figures.sum(axis=0) > words.sum(axis=0)
    # A row of labels has words over most of the columns of numbers that it reaches.
    labelling = words[:, numeric].sum(axis=1) > figures[:, numeric].sum(axis=1)
    if numeric.sum() == 1:  # one word may be a stray, if the rest of its row is like the others
        labelling &= [not _recurs(sample[row:], ~numeric).any() for row in range(len(sample))]
    counts = filled.sum(axis=1)
    usual = np.median(counts[len(counts) // 2 :])
    wide = counts > usual / 2
    first = int(wide[:TOP].argmax())
    # Without a header, a sparse first row is data unless it has words, as a title does.
    headless = (None, int((wide | ~words.any(axis=1))[:TOP].argmax()))
    if header is False:
        return headless

    full = np.flatnonzero(~labelling[:TOP] & (counts[:TOP] >= usual))
    above = range(first, int(full[0]) + 1 if len(full) else first + 1)
    wanted = {tidy(name).casefold() for name in named if not name.isdecimal()}
    candidates = [row for row in above if wide[row] and wanted & {tidy(cell).casefold() for cell in sample[row]}] or [
        row for row in above if wide[row] and labelling[row]
    ]
    if candidates:
        row = max(candidates, key=lambda row: len(set(sample[row]) - {""}))
    elif header or _stands_apart(sample[first:], numeric):
        row = first
    else:
        return headless
    has_units = row + 1 < len(sample) and labelling[row + 1] and not figures[row + 1].any()
    return row, row + 1 + int(has_units and not _recurs(sample[row + 1 :], ~numeric).any())


def _recurs(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Tell, for each of those columns, whether its first value appears again below."""
    return ((rows[1:] == rows[0]).any(axis=0) & (rows[0] != ""))[columns]


def _stands_apart(rows: np.ndarray, numeric: np.ndarray) -> bool:
    """Tell whether a first row without words over the numbers is a header all the same."""
    names = [cell for cell in rows[0] if cell]
    counting = [str(position) for position in range(max(len(names) - 1, 3))]
    if names[: len(counting)] == counting:  # as pandas saves an array
        return True
    repetitive = ~numeric & np.array([1 < len(set(column)) <= len(column) / 10 + 1 for column in rows.T])
    return not numeric.any() and not _recurs(rows, repetitive).any()


def _end(cells: pd.DataFrame, start: int) -> int:
    """Return where the data end, above any totals and footnotes."""
    end = len(cells)
    while end > max(start + 1, len(cells) - TOP):
        row = cells.iloc[end - 1].dropna()
        row = row[row != ""]
        label = row.iloc[0]
        footnote = len(row) == 1 and cells.iloc[start].count() > 2 and not FIGURE.fullmatch(label)
        if not (footnote or TOTAL.fullmatch(label)) or (cells[row.index[0]].iloc[start:] == label).sum() > 1:
            break
        end -= 1
    return end


def _repeats(body: pd.DataFrame, labels: list[str]) -> np.ndarray:
    """Mark the copies of the header that joining files leaves."""
    repeats = np.ones(len(body), dtype=bool)
    for (_, column), label in zip(body.items(), labels, strict=True):
        if repeats.any():
            repeats &= (column.fillna("") == label).to_numpy()
    return repeats

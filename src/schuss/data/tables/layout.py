"""Finds the table in a grid of text: below the titles, above the totals, with or without a header."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schuss.data.tables.blanks import BLANKS
from schuss.data.tables.cells import PLACEHOLDERS, TEXT, flags, matches
from schuss.data.tables.names import counted, distinct_names, listed, tidy
from schuss.data.tables.table import Grid, Sheet
from schuss.errors import InputError

TOP = 30  # rows in which the table must begin
SAMPLE = 200
SPACES = "\\s\u00a0\u2009\u202f"
FIGURE = f"[-−+($€£¥{SPACES}]*[.,]?[0-9０-９][0-9０-９{SPACES}.,:/eET+-]*[%)Z]?"
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean)( \(.*\))?:?", re.IGNORECASE)

Columns = list[pa.Array]


def find_table(grid: Grid, header: bool | None, named: Collection[str]) -> Sheet:
    """Return the rows of data under their names, with a note of any other row that held something."""
    columns = grid.columns
    filled = np.array(
        [pc.binary_length(column).to_numpy(zero_copy_only=False) > 0 for column in columns]
    )  # [columns, rows]
    if not filled.any():
        raise InputError(f"{grid.name} is empty; save the table again")
    occupied = np.flatnonzero(filled.any(axis=0))
    comments = _are_comments(grid, occupied)
    skipped, occupied = occupied[comments].tolist(), occupied[~comments]
    sample = _cells_at(columns, occupied[:SAMPLE])
    heads, start = _beginning(sample, header, named)
    names_at = heads[0] if heads else None
    end = start + _length(columns, occupied[start:], int(np.count_nonzero(sample[start : start + 1])))
    labels = _survey_names(*sample[heads]) if heads[1:] else list(sample[names_at]) if heads else [""] * len(columns)

    notes = list(grid.notes)
    skipped += [occupied[row] for row in (*range(start), *range(end, len(occupied))) if row not in heads]
    if skipped := sorted(skipped):
        texts = [" ".join(filter(None, row)) for row in _cells_at(columns, np.array(skipped))]
        notes.append(f"Skipped {counted(len(skipped), 'row')} around the data: {listed(texts, 3)}.")
    if names_at is None:
        notes.append("There is no header, so columns are named by position (--header says otherwise).")
    rows = _without_repeats(columns, occupied[start:end], labels)
    filled = filled.take(rows, axis=1)
    used = np.asarray(filled.any(axis=1))
    if grid.separator and len(rows):
        lengths = _fields(columns)
        usual = int(np.bincount(lengths[rows]).argmax())
        named_width = usual if names_at is None else int(lengths[occupied[names_at]])
        if named_width == usual - 1 and used[usual - 1]:
            labels = ["", *labels[:-1]]  # R writes no name over its row names
        width = max(usual, named_width)
        if len(shifted := rows[filled[width:].any(axis=0)]):
            raise InputError(
                f"row {shifted[0] + 1:,} of {grid.name} has {lengths[shifted[0]]} fields "
                f"where the others have {width}; quote any value that holds a separator"
            )
        if len(uneven := rows[lengths[rows] != usual]):
            notes.append(
                f"{counted(len(uneven), 'row')}, from row {uneven[0] + 1:,} on, lacked the "
                f"usual {usual} fields, and were read from the left."
            )
    kept = [at for at, label in enumerate(labels) if label or used[at]]
    names = distinct_names(labels[at] for at in kept)
    cells = dict(zip(names, _taken([columns[at] for at in kept], rows), strict=True))
    return Sheet(grid.name, len(rows), cells, grid.separator, tuple(notes), headed=names_at is not None)


def _taken(columns: Columns, rows: np.ndarray) -> Columns:
    """Return those rows, which are in order. Adjacent ones are not copied."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return [column.slice(rows[0], len(rows)) for column in columns]
    positions = pa.array(rows)
    return [column.take(positions) for column in columns]


def _cells_at(columns: Columns, rows: np.ndarray) -> np.ndarray:
    """Return [rows, columns] of strings."""
    cells = pa.concat_arrays(_taken(columns, rows)).fill_null("")
    return cells.to_numpy(zero_copy_only=False).reshape(len(columns), len(rows)).T


def _fields(columns: Columns) -> np.ndarray:
    """Count each row's fields."""
    lengths = np.full(len(columns[0]), len(columns))
    for column in columns:
        if column.null_count:
            lengths -= flags(column.is_null())
    return lengths


def _are_comments(grid: Grid, rows: np.ndarray) -> np.ndarray:
    """Mark the rows below the first that start with "# ", unless they look like the others."""
    marked = matches(grid.columns[0], "#( .*)?")[rows] & (rows != rows[0]) & bool(grid.separator)
    if grid.separator != " " and marked.any():
        marked &= (lengths := _fields(grid.columns)[rows]) != np.bincount(lengths).argmax()
    return marked & (2 * marked.sum() < len(rows))


def _beginning(sample: np.ndarray, header: bool | None, named: Collection[str]) -> tuple[list[int], int]:
    """Return the header's rows, of which there are two in a survey, and the first row of data."""
    filled = sample != ""
    cells = pa.array(sample.ravel(), TEXT)
    figures = matches(cells, FIGURE).reshape(sample.shape)
    words = ~figures & ~flags(pc.is_in(cells, pa.array(BLANKS | PLACEHOLDERS, TEXT))).reshape(sample.shape)
    numeric = figures.sum(axis=0) > words.sum(axis=0)
    # A row of labels has words over most of the columns of numbers that it reaches.
    labelling = words[:, numeric].sum(axis=1) > figures[:, numeric].sum(axis=1)
    if numeric.sum() == 1:  # one word may be a stray, if the rest of its row is like the others
        labelling &= [not _recurs(sample[row:], ~numeric).any() for row in range(len(sample))]
    labelling[:TOP] |= _are_numbered(sample, figures & numeric)
    counts = filled.sum(axis=1)
    usual = np.median(counts[len(counts) // 2 :])
    wide = counts > usual / 2
    first = int(wide[:TOP].argmax())
    # Without a header, a sparse first row is data unless it has words, as a title does.
    headless = (list[int](), int((wide | ~words.any(axis=1))[:TOP].argmax()))
    if header is False:
        return headless
    for row in range(max(first - 1, 0), min(first + 1, len(sample) - 2)):
        if _is_survey(sample[row:], figures[row:] & numeric, numeric):
            return [row, row + 1], row + 2

    full = np.flatnonzero(~labelling[:TOP] & (counts[:TOP] >= usual))
    above = range(first, int(full[0]) + 1 if len(full) else first + 1)
    wanted = {tidy(name).casefold() for name in named if not name.isdecimal() or int(name) > sample.shape[1]}
    candidates = [row for row in above if wide[row] and wanted & {tidy(cell).casefold() for cell in sample[row]}] or [
        row for row in above if wide[row] and labelling[row]
    ]
    if candidates:
        row = max(candidates, key=lambda row: len(set(sample[row]) - {""}))
    elif header or _stands_apart(sample[first:], numeric):
        row = first
    else:
        return headless
    start = row + 1  # units, a survey's questions and their codes may follow
    while start < min(len(sample), row + 4) and labelling[start] and not figures[start].any():
        if _recurs(sample[start:], ~numeric).any():
            break
        start += 1
    return [row], start


def _are_numbered(sample: np.ndarray, figures: np.ndarray) -> np.ndarray:
    """Mark the top rows whose figures are years or rise in equal steps, if few rows' are or do."""

    def is_numbered(cells: np.ndarray) -> bool:
        if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
            return False
        steps, are_years = np.diff(numbers := cells.astype(int)), all((numbers > 1800) & (numbers < 2200))
        return abs(np.sign(steps).sum()) == len(steps) and (are_years or (len(steps) > 3 and not np.ptp(steps)))

    marked = np.array([is_numbered(row[its]) for row, its in zip(sample, figures, strict=True)])
    return marked[:TOP] & (marked.argmax() == np.arange(len(marked)))[:TOP] & (marked.sum() <= 1 + len(marked) // 20)


def _is_survey(rows: np.ndarray, figures: np.ndarray, numeric: np.ndarray) -> bool:
    """Whether the first row has questions, and the second the parts of those that take several columns."""
    questions, parts = rows[:2] != ""
    if questions.sum() < 3 or not questions[0] or parts[0] or figures[:2].any() or not numeric.any():
        return False
    return bool((parts & ~questions).any() or (parts.sum() > 1 and not _recurs(rows[1:], ~numeric).any()))


def _survey_names(questions: np.ndarray, parts: np.ndarray) -> list[str]:
    """A question of one column names it. Otherwise the part does, with its question if others have such a part."""
    owners = np.maximum.accumulate(np.where(questions != "", np.arange(len(questions)), 0))
    sizes, repeats = np.bincount(owners, parts != ""), Counter(parts)
    return [
        question if sizes[at] <= 1 or not part else part if repeats[part] == 1 else f"{questions[at]}: {part}"
        for question, part, at in zip(questions, parts, owners, strict=True)
    ]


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


def _length(columns: Columns, rows: np.ndarray, first_filled: int) -> int:
    """Count the rows that are data, above any totals and footnotes. The first of them has `first_filled` cells."""
    length = len(rows)
    for row in _cells_at(columns, rows[1:][-TOP:])[::-1]:
        places = np.flatnonzero(row)
        label = row[places[0]]
        footnote = len(places) == 1 and first_filled > 2 and not re.fullmatch(FIGURE, label)
        if not (footnote or TOTAL.fullmatch(label)) or flags(pc.equal(columns[places[0]][rows[0] :], label)).sum() > 1:
            break
        length -= 1
    return length


def _without_repeats(columns: Columns, rows: np.ndarray, labels: list[str]) -> np.ndarray:
    """Leave out the copies of the header that joining files leaves."""
    repeats = np.ones(len(rows), dtype=bool)
    for column, label in zip(columns, labels, strict=True):
        if repeats.any():
            repeats &= flags(pc.equal(column, label).fill_null(not label))[rows]
    return rows[~repeats]

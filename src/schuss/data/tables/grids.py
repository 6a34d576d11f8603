"""From a file's rows to its columns of text."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest

import pyarrow as pa
import pyarrow.compute as pc

from schuss.data.tables import limits
from schuss.data.tables.cells import TEXT

Batch = list[pa.Array]
"""The columns of some rows."""

_BATCH_ROWS = 500


def batches_of(rows: Iterator[list[str]]) -> Iterator[Batch]:
    """Turn rows of any lengths into columns, holding only a batch of them as Python strings at a time."""
    while batch := list(islice(rows, _BATCH_ROWS)):
        cells = pa.array(list(chain.from_iterable(zip_longest(*batch))) or [None] * len(batch), TEXT)
        yield [cells.slice(start, len(batch)) for start in range(0, len(cells), len(batch))]


def joined(name: str, batches: Iterable[Batch]) -> list[pa.Array]:
    """Put batches of any widths one below the other, and trim their cells."""
    columns: list[list[pa.Array]] = []
    height = 0
    for batch in batches:
        rows = len(batch[0])
        limits.check_size(name, height + rows - 1, max(len(columns), len(batch)))
        columns += [[pa.nulls(height, TEXT)] for _ in range(len(batch) - len(columns))]
        for column, cells in zip_longest(columns, batch, fillvalue=pa.nulls(rows, TEXT)):
            column.append(cells)
        height += rows
    # One column at a time, so that the text is not held twice.
    columns.reverse()
    return [pc.utf8_trim_whitespace(pa.concat_arrays(columns.pop())) for _ in range(len(columns))]

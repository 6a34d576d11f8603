"""Workbooks and Parquet. Libraries are handed open files, so a path is never taken for a glob or a URL."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from schuss.data.tables import limits
from schuss.data.tables.grids import batches_of, joined
from schuss.data.tables.names import listed
from schuss.data.tables.table import Grid
from schuss.errors import InputError


def read_workbook(path: Path, sheet: str | None) -> Grid:
    """Read the named sheet, or the only one with anything in it, as rows of text."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
            names = [name for name in book.sheet_names if sheet in (None, name)]
            pages = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            filled = [page for page in pages if page.height]
    except CalamineError as error:
        raise InputError(f"cannot read {path.name} as a workbook ({error}); save it again") from None
    if not names:
        raise InputError(f'no sheet "{sheet}" in {path.name}; --sheet takes one of {listed(book.sheet_names)}')
    if not filled:
        raise InputError(f"{path.name} has nothing in {listed(names)}")
    if len(filled) > 1:
        raise InputError(f"{path.name} has the sheets {listed(page.name for page in filled)}; choose one with --sheet")
    limits.check_size(path.name, filled[0].height - 1, filled[0].width)
    rows = (
        [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in filled[0].iter_rows()
    )
    return Grid(path.name, joined(path.name, batches_of(rows)))


def read_parquet(path: Path) -> pd.DataFrame:
    """Read a Parquet file, once its footer shows that it is within the limits."""
    from pyarrow import parquet

    try:
        with path.open("rb") as file:
            stored = parquet.ParquetFile(file)
            limits.check_size(path.name, stored.metadata.num_rows, stored.metadata.num_columns)
            return stored.read().to_pandas()
    except pa.ArrowException as error:
        raise InputError(f"cannot read {path.name} as Parquet ({error}); save it again") from None

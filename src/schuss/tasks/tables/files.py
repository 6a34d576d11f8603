"""File formats. Libraries are handed open files, so a path is never taken for a glob or a URL."""

import csv
import gzip
import io
import math
import zlib
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path

import pandas as pd
import pyarrow as pa

from schuss.errors import InputError
from schuss.tasks.tables import limits
from schuss.tasks.tables.names import listed
from schuss.tasks.tables.table import Sheet

ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
SEPARATORS = [",", ";", "\t", "|"]
SNIFFED_LINES = 100
SNIFFED_CHARACTERS = 300_000
BATCH_ROWS = 500


def read_delimited(path: Path) -> Sheet:
    """Read every line as a row of text. The fields that a short line lacks are null; empty ones are ""."""
    from clevercsv import Detector

    content = _content(path)
    encoding = _encoding(path.name, content)
    lines = (line.replace("\0", "") for line in io.TextIOWrapper(io.BytesIO(content), encoding))
    top = list(islice(lines, SNIFFED_LINES))
    sample = "".join(filter(str.strip, top))[:SNIFFED_CHARACTERS]
    dialect = Detector().detect(sample, delimiters=SEPARATORS)
    separator = (dialect and dialect.delimiter) or " "
    unquoted = separator == "\t" and dialect and not dialect.quotechar and '"' in sample
    reader = csv.reader(
        chain(top, lines),
        delimiter=separator,
        escapechar="\\" if dialect and dialect.escapechar == "\\" and '\\"' in sample else None,
        quoting=csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,  # or an unclosed quote would swallow the rows after it
    )
    try:
        return Sheet(path.name, _grid(path.name, reader), separator)
    except (csv.Error, UnicodeError) as error:
        raise InputError(
            f"cannot read {path.name} at line {reader.line_num:,} ({error}); is a quote left open?"
        ) from None


def _encoding(name: str, content: bytes) -> str:
    """Return the first of `ENCODINGS` that fits. Ranked by looks, Windows-1252 can beat valid UTF-8."""
    from charset_normalizer import from_bytes

    fitting = from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    if not fitting:
        raise InputError(f"{name} is not text in a known encoding; save it as UTF-8 CSV, .xlsx or .parquet")
    encoding = min((match.encoding for match in fitting), key=ENCODINGS.index)
    return "utf_8_sig" if encoding == "utf_8" else encoding


def _grid(name: str, rows: Iterator[list[str]]) -> pd.DataFrame:
    """Turn rows of any lengths into columns, holding only a batch of them as Python strings at a time."""
    columns: list[list[pa.Array]] = []
    height = 0
    while batch := list(islice(rows, BATCH_ROWS)):
        width = max(len(columns), *map(len, batch))
        limits.check_size(name, height + len(batch) - 1, width)
        columns += [[pa.nulls(height, pa.large_string())] for _ in range(width - len(columns))]
        for column, cells in zip_longest(columns, zip_longest(*batch), fillvalue=[None] * len(batch)):
            column.append(pa.array(cells, pa.large_string()))
        height += len(batch)
    joined = (pd.array(pa.concat_arrays(columns.pop(0)), dtype="str") for _ in range(len(columns)))
    return pd.DataFrame(dict(enumerate(joined)), copy=False)


def _content(path: Path) -> bytes:
    chunks, size, lines = [], 0, 0
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            while chunk := file.read(1 << 24):
                chunks.append(chunk)
                size, lines = size + len(chunk), lines + chunk.count(b"\n")
                if size > limits.MAX_TEXT_BYTES or lines > limits.MAX_ROWS + 1:
                    raise InputError(
                        f"{path.name} is past the limit of {limits.MAX_ROWS:,} rows or "
                        f"{limits.MAX_TEXT_BYTES:,} bytes of text; compare on a random sample of the rows"
                    )
    except (EOFError, zlib.error) as error:
        raise InputError(f"{path.name} is damaged ({error}); fetch or save it again") from None
    return b"".join(chunks)


def read_workbook(path: Path, sheet: str | None) -> Sheet:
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
    return Sheet(path.name, _grid(path.name, rows))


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

"""File formats. Libraries get open files or a private copy, so a path is never taken for a glob or a URL."""

import gzip
import tempfile
import zlib
from pathlib import Path

import pandas as pd

from schuss.errors import InputError
from schuss.tasks.tables import limits
from schuss.tasks.tables.names import listed
from schuss.tasks.tables.table import Sheet

ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
DIALECT = "header = false, all_varchar = true, comment = '', max_line_size = 8000000"


def read_delimited(path: Path) -> Sheet:
    """Read every line as a row of text. The fields that a short line lacks are null; empty ones are ""."""
    import duckdb

    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        copy = Path(folder, "table.csv")
        copy.write_text(_text(path), encoding="utf-8", newline="\n")
        try:
            separator, quote, escape, width = database.execute(
                "SELECT Delimiter, Quote, Escape, len(Columns) "
                f"FROM sniff_csv(?, ignore_errors = true, {DIALECT})",
                [str(copy)],
            ).fetchall()[0]
            limits.check_size(path.name, 0, width)
            # Nothing is skipped and no error is ignored here, so no row can go missing. The spare column
            # holds what follows a stray separator.
            rows = database.sql(
                "FROM read_csv(?, delim = ?, quote = ?, escape = ?, columns = ?, auto_detect = false, "
                f"null_padding = true, nullstr = chr(1), parallel = false, {DIALECT})",
                params=[
                    str(copy),
                    separator,
                    quote.replace("(empty)", '"'),
                    escape.replace("(empty)", '"'),
                    {str(position): "VARCHAR" for position in range(width + 1)},
                ],
            ).to_arrow_table()
        except duckdb.Error as error:
            cause = "; ".join(line[:120] for line in str(error).splitlines()[:3] if line.strip())
            raise InputError(
                f"cannot read {path.name} as a table ({cause.replace(str(copy), path.name)}); "
                "mend that line, and quote any value that holds a separator"
            ) from None
    limits.check_size(path.name, rows.num_rows - 1, width)
    return Sheet(path.name, rows.to_pandas().astype("str"), separator)


def _text(path: Path) -> str:
    from charset_normalizer import from_bytes

    content = _content(path)
    match = from_bytes(content, cp_isolation=ENCODINGS, threshold=1.0, preemptive_behaviour=False).best()
    if match is None:
        raise InputError(
            f"{path.name} is not text in a known encoding; save it as UTF-8 CSV, .xlsx or .parquet"
        )
    text = str(match).replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    if not text or text.isspace():
        raise InputError(f"{path.name} is empty; save the table again")
    return text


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
            filled = [page for page in map(book.get_sheet_by_name, names) if page.height]
    except CalamineError as error:
        raise InputError(f"cannot read {path.name} as a workbook ({error}); save it again") from None
    if not names:
        raise InputError(
            f'no sheet "{sheet}" in {path.name}; --sheet takes one of {listed(book.sheet_names)}'
        )
    if not filled:
        raise InputError(f"{path.name} has nothing in {listed(names)}")
    if len(filled) > 1:
        raise InputError(
            f"{path.name} has the sheets {listed(page.name for page in filled)}; choose one with --sheet"
        )
    limits.check_size(path.name, filled[0].height - 1, filled[0].width)
    rows = [
        [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in filled[0].iter_rows()
    ]
    return Sheet(path.name, pd.DataFrame(rows, dtype="str"))


def read_parquet(path: Path) -> pd.DataFrame:
    """Read a Parquet file, once its footer shows that it is within the limits."""
    from pyarrow import ArrowException, parquet

    try:
        with path.open("rb") as file:
            stored = parquet.ParquetFile(file)
            limits.check_size(path.name, stored.metadata.num_rows, stored.metadata.num_columns)
            return stored.read().to_pandas()
    except ArrowException as error:
        raise InputError(f"cannot read {path.name} as Parquet ({error}); save it again") from None

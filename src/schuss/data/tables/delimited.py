"""Delimited text, plain or gzipped."""

import codecs
import csv
import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from schuss.data.tables import limits
from schuss.data.tables.cells import TEXT, matches
from schuss.data.tables.grids import Batch, batches_of, joined
from schuss.data.tables.layout import TOP
from schuss.data.tables.table import Grid
from schuss.errors import InputError

ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
SEPARATORS = [",", ";", "\t", "|"]
SNIFFED_LINES = 100
SNIFFED_CHARACTERS = 300_000
BLOCK_BYTES = 1 << 24


def read_delimited(path: Path, encoding: str | None) -> Grid:
    """Read every line as a row of text."""
    content = _as_utf8(path.name, _content(path), encoding)
    dialect = _dialect(content)
    try:
        columns = joined(path.name, _regular_batches(content, dialect))
    except (pa.ArrowInvalid, csv.Error):
        reader = csv.reader(_lines(content), **dialect)
        try:
            columns = joined(path.name, batches_of(reader))
        except csv.Error as error:
            raise InputError(
                f"cannot read {path.name} at line {reader.line_num:,} ({error}); is a quote left open?"
            ) from None
    return Grid(path.name, columns, dialect["delimiter"])


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def _dialect(content: bytes) -> dict[str, Any]:
    """Return the options of `csv.reader`."""
    from clevercsv import Detector

    top = (line.rstrip("\r\n") + "\n" for line in islice(_lines(content), SNIFFED_LINES) if line.strip())
    sample = "".join(top)[:SNIFFED_CHARACTERS]
    found = Detector().detect(sample, delimiters=SEPARATORS)
    separator = (found and found.delimiter) or " "
    unquoted = separator == "\t" and found and not found.quotechar and '"' in sample
    return {
        "delimiter": separator,
        "escapechar": "\\" if found and found.escapechar == "\\" and '\\"' in sample else None,
        "quoting": csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
        "skipinitialspace": True,
        "strict": True,  # or an unclosed quote would swallow the rows after it
    }


def _regular_batches(content: bytes, dialect: dict[str, Any]) -> Iterator[Batch]:
    """Give the rows below any titles to Arrow, which is several times quicker than `csv`.

    Raises:
        ArrowInvalid: If they differ in length, or if Arrow might read them in another way than `csv` does.
    """
    reader = csv.reader(_lines(content), **dialect)
    top = list(islice(reader, TOP))
    rest = pa.py_buffer(content)[sum(len(line.encode()) for line in islice(_lines(content), reader.line_num)) :]
    separator, quoted = dialect["delimiter"], dialect["quoting"] != csv.QUOTE_NONE and b'"' in content
    if separator == " " or dialect["escapechar"] or not any(top) or (quoted and not _well_quoted(rest, separator)):
        raise pa.ArrowInvalid
    names = list(map(str, range(len(next(filter(None, reversed(top)))))))
    blocks = pyarrow.csv.open_csv(
        rest,
        pyarrow.csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=separator, quote_char=quoted and '"', newlines_in_values=quoted, ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
    )
    return chain(batches_of(iter(top)), (block.columns for block in blocks))


def _well_quoted(text: pa.Buffer, separator: str) -> bool:
    """Whether every quote that opens a field comes first in it, and is closed at its end."""
    field = f'(?:"(?:[^"]|"")*"| *(?:[^" {separator}\r\n][^{separator}\r\n]*)?)'
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, pa.py_buffer(np.array([0, len(text)], np.int64)), text])
    return matches(whole, f"(?:{field}[{separator}\r\n])*{field}")[0]


def _as_utf8(name: str, content: bytes, encoding: str | None) -> bytes:
    if encoding or not content.isascii():
        encoding = encoding or _encoding(name, content)
        try:
            content = content.decode(encoding).encode()
        except (LookupError, UnicodeError) as error:
            raise InputError(f"cannot read {name} as {encoding} ({error}); check --encoding") from None
    return content.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"")


def _encoding(name: str, content: bytes) -> str:
    """Return the first of `ENCODINGS` that fits. A table has too few words to tell the others apart by their looks."""
    from charset_normalizer import from_bytes

    fitting = from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    encoding = min((match.encoding for match in fitting), key=ENCODINGS.index, default=None)
    if encoding is None or (encoding == "cp1252" and _is_another_script(content)):
        raise InputError(
            f"{name} is neither Unicode nor Western European text. Name its encoding, as in --encoding cp1251, "
            "shift_jis or gb18030, or save it as UTF-8 CSV, .xlsx or .parquet"
        )
    return encoding


def _is_another_script(content: bytes) -> bool:
    """Western text has accents among plain letters. Other scripts have whole words outside ASCII."""
    runs = [len(run[0]) for run in islice(re.finditer(rb"[\x81-\x9f\xa1-\xff]+", content), 10_000)]
    return 3 * sum(length for length in runs if length >= 3) > sum(runs)


def _content(path: Path) -> bytes:
    chunks, size, lines = [], 0, 0
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            while chunk := file.read(BLOCK_BYTES):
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

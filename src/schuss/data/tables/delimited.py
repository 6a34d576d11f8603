"""Delimited text."""

import codecs
import csv
import io
import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from statistics import median_low
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from schuss.data.tables import limits
from schuss.data.tables.cells import TEXT, matches
from schuss.data.tables.grids import Batch, batches_of, joined
from schuss.data.tables.layout import TOP
from schuss.data.tables.names import counted
from schuss.data.tables.table import Grid
from schuss.errors import InputError

ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
SEPARATORS = [",", ";", "\t", "|"]
SNIFFED_LINES = 100
SNIFFED_CHARACTERS = 300_000
_COMMENTS = re.compile(rb"(?:[ \t]*(?:[#%][^\r\n]*)?(?:\r\n?|\n))*+(?=[^#%])")
_SPACED_NUMBERS = re.compile(r"(?![0-9]{1,3}( [0-9]{3})+[.,\t]) *([-+.0-9eE?]+ +){2,}[-+.0-9eE?]+\s")


def read_delimited(name: str, file: IO[bytes], encoding: str | None) -> Grid:
    """Read every line as a row of text."""
    content = _as_utf8(name, _content(name, file), encoding)
    dialect = _dialect(content)
    content, comments = _without_comments(content, dialect)
    if dialect["delimiter"] == " ":
        content = content.replace(b"\t", b" ")
    try:
        columns = joined(name, _regular_batches(content, dialect))
    except (pa.ArrowInvalid, csv.Error):
        reader = csv.reader(_lines(content), **dialect)
        try:
            columns = joined(name, batches_of(reader))
        except csv.Error as error:
            raise InputError(
                f"cannot read {name} at line {reader.line_num:,} ({error}); is a quote left open?"
            ) from None
    notes = (f"Skipped {counted(comments, 'line')} of comments above the table.",) * bool(comments)
    return Grid(name, columns, dialect["delimiter"], notes)


def _comments(content: bytes) -> bytes:
    """The lines at the top that are empty or start with # or %, unless all do."""
    return found[0] if (found := _COMMENTS.match(content)) else b""


def _without_comments(content: bytes, dialect: dict[str, Any]) -> tuple[bytes, int]:
    """Empty those lines, and count them. One with the table's number of fields may be its header, and stays."""
    lines = _comments(content).decode().split("\n")
    if not (marked := [at for at, line in enumerate(lines) if line.strip()]):
        return content, 0
    rest, is_spaced = content[len(_comments(content)) :], dialect["delimiter"] == " "

    def fields(line: str) -> list[str]:
        return line.split() if is_spaced else next(_loosely(line.splitlines(), dialect))

    width, kept = len(fields(next(_lines(rest)))), {}
    if not is_spaced:
        kept = {at: lines[at] for at in marked if len(fields(lines[at])) == width}
    elif not any(map(str.isdecimal, names := fields(last := lines[marked[-1]]))) and 0 <= len(names) - width <= 1:
        kept = {marked[-1]: last if len(names) == width else " ".join(names[1:])}
    return "\n".join(kept.get(at, "") for at in range(len(lines))).encode() + rest, len(marked) - len(kept)


def _loosely(lines: Iterable[str], dialect: dict[str, Any]) -> Iterator[list[str]]:
    """The rows of a piece of text, in which a quote may be left open."""
    return csv.reader(lines, csv.reader((), **dialect).dialect, strict=False)


def _lines(content: bytes) -> IO[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def _dialect(content: bytes) -> dict[str, Any]:
    """Return the options of `csv.reader`."""
    from clevercsv import Detector

    lines = _lines(content)
    lines.seek(len(_comments(content)))
    top = [line.rstrip("\r\n") + "\n" for line in islice(lines, SNIFFED_LINES) if line.strip()]
    sample = "".join(top)[:SNIFFED_CHARACTERS]
    found = Detector().detect(sample, delimiters=SEPARATORS)
    separator = (found and found.delimiter) or " "
    if separator == "\t" and 2 * sum(bool(_SPACED_NUMBERS.match(line)) for line in top) > len(top):
        separator = " "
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
    top = list(islice(reader, TOP + _comments(content).count(b"\n")))
    rest = pa.py_buffer(content)[sum(len(line.encode()) for line in islice(_lines(content), reader.line_num)) :]
    separator, quoted = dialect["delimiter"], dialect["quoting"] != csv.QUOTE_NONE and b'"' in content
    if separator == " " or dialect["escapechar"] or not any(top) or (quoted and not _well_quoted(rest, separator)):
        raise pa.ArrowInvalid
    names = list(map(str, range(len(next(filter(None, reversed(top)))))))
    blocks = pyarrow.csv.open_csv(
        rest,
        pyarrow.csv.ReadOptions(use_threads=False, block_size=limits.BLOCK_BYTES, column_names=names),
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


def _content(name: str, file: IO[bytes]) -> bytes:
    """Its rows are counted first, so that a text past the limits takes no memory."""
    if file.seekable():
        size, lines, top = 0, 0, b""
        for block in limits.blocks_of(name, file):
            size, lines, top = size + len(block), lines + block.count(b"\n"), top or block[:SNIFFED_CHARACTERS]
            limits.check_size(name, lines - 1, _width(top) if size > limits.MAX_CELLS else 1)
        file.seek(0)
    return b"".join(limits.blocks_of(name, file))


@lru_cache(1)
def _width(top: bytes) -> int:
    text = top.decode("ascii", "ignore").replace("\0", "").encode()
    rows = _loosely(_lines(text), _dialect(text))
    return median_low([len(row) for row in rows if row] or [1])

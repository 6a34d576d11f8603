"""The sizes of table that Schuss takes."""

from collections.abc import Iterator
from typing import IO

from schuss.errors import InputError

MIN_ROWS = 20
MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 500_000_000
MAX_ENCODED_CELLS = 2_000_000_000
MAX_BYTES = 4_000_000_000
MAX_CLASSES = 1_000
BLOCK_BYTES = 1 << 24


def check_size(name: str, rows: int, columns: int) -> None:
    """Refuse a table that is past a limit."""
    for found, limit, what, advice in (
        (rows, MAX_ROWS, "rows", "compare on a random sample of them"),
        (columns, MAX_COLUMNS, "columns", "keep only the useful ones"),
        (rows * columns, MAX_CELLS, "cells", "compare on a random sample of the rows"),
    ):
        if found > limit:
            raise InputError(f"{name} has {found:,} {what}, and the limit is {limit:,}; {advice}")


def blocks_of(name: str, file: IO[bytes]) -> Iterator[bytes]:
    """Read a file to its end, unless it is too long once it is unpacked."""
    size = 0
    while block := file.read(BLOCK_BYTES):
        if (size := size + len(block)) > MAX_BYTES:
            raise InputError(f"{name} is past the limit of {MAX_BYTES:,} bytes; compare on a random sample of the rows")
        yield block

"""CSV in which text stays text."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from typing import Any


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    return "".join(map(_line, [rows[0], *(row.values() for row in rows)]))


def _line(cells: Iterable[Any]) -> str:
    """`csv` quotes only the line breaks that its own lines end with, so they end with both kinds at first."""
    text = StringIO()
    csv.writer(text, lineterminator="\r\n").writerow(map(_as_text, cells))
    return text.getvalue().removesuffix("\r\n") + "\n"


def _as_text(value: Any) -> Any:
    """A spreadsheet would take these beginnings for a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

"""CSV in which text stays text."""

import csv
from collections.abc import Mapping, Sequence
from io import StringIO
from typing import Any


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    text = StringIO()
    csv.writer(text, lineterminator="\n").writerows([list(rows[0]), *(map(_as_text, row.values()) for row in rows)])
    return text.getvalue()


def _as_text(value: Any) -> Any:
    """A spreadsheet would take these beginnings for a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

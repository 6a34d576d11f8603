"""The numbers that a paper prints, from its data files."""

import csv
from functools import cache
from importlib.resources import files

Printed = dict[str, dict[str, float]]
"""By optimizer, in the paper's order, and then by column. Blank cells are left out."""


@cache
def printed(paper: str, table: str, experiment: str) -> Printed:
    text = (files("schuss.papers") / paper / "data" / f"{table}.csv").read_text(encoding="utf-8")
    rows = (row for row in csv.DictReader(text.splitlines()) if row.pop("experiment") == experiment)
    return {row.pop("optimizer"): {column: float(cell) for column, cell in row.items() if cell} for row in rows}

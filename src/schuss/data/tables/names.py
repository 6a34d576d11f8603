"""Column names: making them distinct, and finding the one that a user means."""

import unicodedata
from collections.abc import Iterable

from schuss.data.tables.table import Sheet
from schuss.errors import InputError, suggestion

type Name = str | int
type Names = Name | Iterable[Name] | None


def several(names: Names) -> list[str]:
    """Return an option that takes one name or several as a list."""
    if isinstance(names, Iterable) and not isinstance(names, str):
        return [str(name).strip() for name in names]
    return [] if names is None else [str(names).strip()]


def tidy(name: object) -> str:
    """Return the name with single spaces and composed accents."""
    words = " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
    return unicodedata.normalize("NFC", " ".join(words.split()))


def distinct_names(labels: Iterable[object]) -> list[str]:
    """Name a blank column by its position, and number the repeats of a name."""
    names: dict[str, None] = {}
    for position, label in enumerate(labels, start=1):
        name = tidy(label) or f"column {position}"
        while name in names:
            name = f"{name} (column {position})"
        names[name] = None
    return list(names)


def find_column(sheet: Sheet, wanted: str | int, option: str) -> str:
    """Return the column with that name, else with that name in another case, else at that position."""
    names, name = list(sheet.cells), tidy(wanted)
    if name in names:
        return name
    alike = [other for other in names if other.casefold() == name.casefold()]
    if len(alike) == 1:
        return alike[0]
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return names[int(name) - 1]
    advice = suggestion(name, names) or f"; give a position from 1 to {len(names)} or one of {listed(names)}"
    raise InputError(f'no column "{wanted}" in {sheet.name} ({option}){advice}')


def listed(names: Iterable[object], most: int = 20) -> str:
    """Quote the first few names for a message."""
    every = list(names)
    shown = ", ".join(f'"{str(name)[:60]}"' for name in every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")

"""A workbook's sheet as rows of text."""

import re
import zipfile
from contextlib import suppress
from typing import IO
from xml.etree import ElementTree

from schuss.data.tables import limits
from schuss.data.tables.grids import batches_of, joined
from schuss.data.tables.names import listed
from schuss.data.tables.table import Grid
from schuss.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SMALL_AREA, _SPARSEST = 4_000_000, 50  # cells, and empty ones for each that is filled
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>/]*><(?!/)')


def read_workbook(name: str, file: IO[bytes], sheet: str | None) -> Grid:
    """Read the named sheet, or the only one with anything in it."""
    from python_calamine import CalamineError, CalamineWorkbook

    with suppress(zipfile.BadZipFile, KeyError, ElementTree.ParseError):  # it is not an .xlsx file
        _refuse_stray_cells(name, zipfile.ZipFile(file), sheet)
    file.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(file)
        names = [each for each in book.sheet_names if sheet in (None, each)]
        pages = (book.get_sheet_by_name(each, load_merged_cells=False) for each in names)
        filled = [page for page in pages if page.height]
    except CalamineError as error:
        raise InputError(f"cannot read {name} as a workbook ({error}); save it again") from None
    if not names:
        raise InputError(f'no sheet "{sheet}" in {name}; --sheet takes one of {listed(book.sheet_names)}')
    if not filled:
        raise InputError(f"{name} has nothing in {listed(names)}")
    if len(filled) > 1:
        raise InputError(f"{name} has the sheets {listed(page.name for page in filled)}; choose one with --sheet")
    limits.check_size(name, filled[0].height - 1, filled[0].width)
    rows = (
        [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in filled[0].iter_rows()
    )
    return Grid(name, joined(name, batches_of(rows)))


def _refuse_stray_cells(name: str, book: zipfile.ZipFile, wanted: str | None) -> None:
    """Calamine takes memory for the whole rectangle around a sheet's cells, and has no way to ask for its size."""
    links = {each.get("Id"): each.get("Target", "") for each in _parsed(book, "xl/_rels/workbook.xml.rels")}
    for sheet in _parsed(book, "xl/workbook.xml").iterfind(".//{*}sheet"):
        link = next((links[value] for key, value in sheet.items() if key.endswith("}id")), "")
        if wanted not in (None, sheet.get("name")):
            continue
        with book.open(link[1:] if link.startswith("/") else f"xl/{link}") as text:
            if (stated := _DIMENSION.search(text.read(4096))) and _area(*stated.groups()) < _SMALL_AREA:
                continue
            text.seek(0)
            count, rightmost, lowest = 0, (b"A", b"1"), (b"A", b"1")
            for cells in filter(None, map(_FILLED.findall, limits.blocks_of(name, text))):
                count, lowest = count + len(cells), cells[-1]
                rightmost = max(rightmost, *cells, key=lambda cell: (len(cell[0]), cell[0]))
        if _area(rightmost[0], lowest[1]) > max(_SMALL_AREA, _SPARSEST * count):
            far = " and ".join(dict.fromkeys(b"".join(cell).decode() for cell in (rightmost, lowest)))
            raise InputError(
                f'sheet "{sheet.get("name")}" of {name} has only {count:,} cells, but reaches out to {far}; '
                "delete the stray cells beyond the table"
            )


def _parsed(book: zipfile.ZipFile, part: str) -> ElementTree.Element:
    return ElementTree.fromstring(book.read(part))


def _area(letters: bytes, row: bytes) -> int:
    return int(row) * sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))

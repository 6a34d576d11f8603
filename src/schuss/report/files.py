"""Write a report's page and CSV files."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from schuss.errors import InputError
from schuss.report.console import speaker
from schuss.report.document import Document
from schuss.report.page import as_html
from schuss.report.spreadsheets import csv_text
from schuss.study.store import DATABASE, PAGE, Store


def publish(store: Store, write_page: Callable[[], Path], say: Callable[[str], None]) -> None:
    """Write the files of a study that has just ended. A failure is a warning, so that the caller keeps the result."""
    warn = speaker(True)
    if store.is_gone:
        warn(f"Warning: {store.folder / DATABASE} was deleted or moved during the study, so nothing is saved there.")
        return
    try:
        say(f"Report: {write_page()}")
    except InputError as error:
        warn(f"Warning: {error}. The study is stored, and `schuss report` on its folder writes the files.")


def write_files(document: Document, folder: Path) -> Path:
    """Return the page's path."""
    for name, rows in document.files.items():
        write(folder / name, csv_text(rows))
    write(folder / PAGE, as_html(document))
    return folder / PAGE


def write(path: Path, text: str) -> None:
    """Replace a file whole, so that a failure leaves the old one."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(text.encode(errors="backslashreplace"))
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise InputError(f"cannot write {path} ({error.strerror})") from None

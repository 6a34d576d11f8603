"""Write a study's page and CSV."""

import os
from contextlib import suppress
from pathlib import Path

from schuss.errors import InputError
from schuss.report.page import whole_page
from schuss.report.summary import as_csv
from schuss.study.records import Study
from schuss.study.store import PAGE, RANKING
from schuss.study.verdict import Verdict


def write_report(study: Study, verdict: Verdict, folder: Path) -> Path:
    """Return the page's path."""
    write(folder / RANKING, as_csv(verdict))
    write(folder / PAGE, whole_page(study, verdict))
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
        raise InputError(f"cannot write {path} ({error.strerror}); the study itself is not lost") from None

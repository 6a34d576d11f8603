"""What came of running a paper's experiments."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from schuss.errors import InputError
from schuss.papers.elderman import account as elderman
from schuss.papers.fatima import account as fatima
from schuss.papers.laboratory import measurements_in
from schuss.papers.records import Measurement
from schuss.report import files, terminal
from schuss.report.document import Document, Medium
from schuss.study.store import existing_folder, unfinished

_ACCOUNTS: dict[str, Any] = {"elderman": elderman, "fatima": fatima}


class Reproduction:
    """Printing it shows what the command would."""

    def __init__(self, paper: str, measurements: Sequence[Measurement], folder: Path) -> None:
        self.paper, self.folder = paper, folder
        self.measurements = {measurement.key: measurement for measurement in measurements}

    @property
    def table(self) -> pd.DataFrame:
        """One row for each experiment and optimizer."""
        return pd.json_normalize([{"experiment": key} | row for key, rows in self.to_dict().items() for row in rows])

    def document(self, medium: Medium = "page") -> Document:
        """It is the same in every medium."""
        return _ACCOUNTS[self.paper].document(list(self.measurements.values()))

    def to_dict(self) -> dict[str, list[dict[str, Any]]]:
        """By experiment, as `schuss reproduce --json` prints it."""
        return {key: _ACCOUNTS[self.paper].entries(measurement) for key, measurement in self.measurements.items()}

    def report(self) -> Path:
        """Write the page and the CSV tables to the folder, and return the page's path."""
        return files.write_files(self.document(), self.folder)

    def __repr__(self) -> str:
        return terminal.as_text(self.document())


def load(folder: str | os.PathLike[str]) -> Reproduction:
    """Open all the finished experiments of a folder."""
    path = Path(folder).expanduser()
    with existing_folder(path) as store:
        paper, measurements = store.paper, measurements_in(store)
    if paper not in _ACCOUNTS:
        raise InputError(f"{path} holds no paper's experiments; open a comparison with schuss.load")
    if not measurements:
        raise unfinished(path)
    return Reproduction(paper, measurements, path)

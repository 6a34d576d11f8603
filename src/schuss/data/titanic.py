"""The Titanic table of Stanford's course CS109."""

from pathlib import Path

import pandas as pd

from schuss.data.downloads import data_folder, downloaded
from schuss.errors import InputError

ADDRESS = "https://web.stanford.edu/class/archive/cs/cs109/cs109.1166/stuff/titanic.csv"
_FILE = "titanic_cs109.csv"
_SHAPE, _SURVIVORS = (887, 8), 342


def load_titanic() -> pd.DataFrame:
    """Read it from the folder that SCHUSS_DATA names, and download it if it is not there."""
    path = data_folder() / "tables" / _FILE
    if not path.is_file():
        advice = f"save {ADDRESS} as {path}"
        with downloaded(path.parent, ADDRESS, {_FILE: ADDRESS}, advice) as partial:
            _checked(partial / _FILE, f"the download is not the Titanic table of 887 passengers; {advice}")
            (partial / _FILE).replace(path)
    return _checked(path, f"{path} is not the Titanic table of 887 passengers; delete it, and Schuss will download it")


def _checked(path: Path, complaint: str) -> pd.DataFrame:
    """The publisher gives no checksum, so the table is known by its size and its survivors."""
    try:
        frame = pd.read_csv(path)
    except (OSError, ValueError):
        raise InputError(complaint) from None
    if frame.shape != _SHAPE or {"Survived", "Name"} - set(frame) or frame["Survived"].eq(1).sum() != _SURVIVORS:
        raise InputError(complaint)
    return frame

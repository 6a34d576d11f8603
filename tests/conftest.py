import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_table():
    """A function that gives the path of a real table, or skips the test."""

    def find(name):
        path = Path(os.environ.get("SCHUSS_DATA", "")) / "tables" / name
        if not path.is_file():
            pytest.skip(f"needs tables/{name} in the folder that SCHUSS_DATA names")
        return path

    return find

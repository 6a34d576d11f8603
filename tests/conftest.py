import os
import shutil
from pathlib import Path

import pytest

import schuss


@pytest.fixture(scope="session")
def real_table():
    """A function that gives the path of a real table, or skips the test."""

    def find(name):
        path = Path(os.environ.get("SCHUSS_DATA", "")) / "tables" / name
        if not path.is_file():
            pytest.skip(f"needs tables/{name} in the folder that SCHUSS_DATA names")
        return path

    return find


@pytest.fixture(autouse=True)
def studies(tmp_path, monkeypatch):
    """Each test has its own default folder for studies."""
    monkeypatch.setenv("SCHUSS_STUDIES", str(tmp_path / "studies"))
    return tmp_path / "studies"


@pytest.fixture
def unwritable_install(tmp_path):
    """The environment of a process that imports a copy of Schuss and can write no cache anywhere."""
    # Permissions do not stop root, but a file in the place of a folder stops everyone.
    package = shutil.copytree(Path(schuss.__file__).parent, tmp_path / "schuss", ignore=lambda *_: ["__pycache__"])
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    nowhere = str(package / "__pycache__" / "home")
    yield {"PYTHONPATH": str(tmp_path), "HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_DIR": ""}
    assert not list(tmp_path.rglob("*.nb?"))

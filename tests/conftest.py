import os
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

import schuss
from schuss.rules.catalogue import CATALOGUE

# Tests run side by side, and a thread that spins while it waits takes its core from another test.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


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


QUICK_RULES = {
    *("nesterov", "adagrad", "adam", "lp-adam", "lada-nadam", "exp-amsgrad", "adamw-ema", "schedule-free"),
    *("muon", "soap", "shampoo", "prodigy", "adafactor", "lamb"),
}
"""One rule of each kind of state, sum and matrix routine."""
EVERY_RULE = ("test_oracles.py", "test_equations.py", "test_formats.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each rule's mathematics is always tested. Of any other test of the whole catalogue, most rules are slow cases."""
    tests = defaultdict(dict)
    for item in items:
        values = getattr(getattr(item, "callspec", None), "params", {}).values()
        names = [getattr(value, "name", value) for value in values]
        tests[item.path, item.originalname][item] = {n for n in names if isinstance(n, str)} & CATALOGUE.keys()
    for (path, _), cases in tests.items():
        if path.name not in EVERY_RULE and len(set().union(*cases.values())) > len(CATALOGUE) / 2:
            for item in (item for item, names in cases.items() if names - QUICK_RULES):
                item.add_marker(pytest.mark.slow)

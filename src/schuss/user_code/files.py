"""Fetch an object from a user's Python file, which is named as `file.py:name`."""

import re
import runpy
import sys
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from schuss.errors import InputError, suggestion
from schuss.user_code.tracebacks import blaming

REFERENCE = re.compile(r"(.+\.py)(?::(\w*))?")
MODULE = "schuss_task"


def run_file(path: Path) -> dict[str, Any]:
    """Run a Python file, as `python` would but for `__name__`, and return what it defines."""
    if not path.is_file():
        raise InputError(f'no file "{path}"{suggestion(str(path), map(str, path.parent.glob("*.py")))}')
    # The folder stays on the path until the study ends, since the code may import its neighbours only when it runs.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    with blaming(str(path)), ExitStack() as undo:
        # A script that parses its command line must not see Schuss's.
        undo.callback(setattr, sys, "argv", sys.argv)
        sys.argv = [str(path)]
        names = runpy.run_path(str(path), run_name=MODULE)
    # Libraries look for the module of a class. No other process can import it, so its classes are pickled whole.
    module = sys.modules[MODULE] = ModuleType(MODULE)
    vars(module).update(names)
    cloudpickle.register_pickle_by_value(module)
    return names


def load_object(file: str, name: str | None) -> Any:
    names = run_file(Path(file).expanduser())
    if name not in names:
        hint = suggestion(name, names) if name else f"; name one, as in {file}:my_rule"
        raise InputError(f'no object "{name or ""}" in {file}{hint}')
    return names[name]

"""Fetch an object from a user's Python file, which is named as `file.py:name`."""

import re
import runpy
import sys
from pathlib import Path
from typing import Any

from schuss.errors import InputError, suggestion
from schuss.tasks.tracebacks import described

REFERENCE = re.compile(r"(.+\.py)(?::(\w*))?")


def run_file(path: Path) -> dict[str, Any]:
    """Run a Python file, as `python` would but for `__name__`, and return what it defines."""
    if not path.is_file():
        raise InputError(f'no file "{path}"{suggestion(str(path), map(str, path.parent.glob("*.py")))}')
    # The folder stays on the path until the study ends, since the code may import its neighbours only when it runs.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    try:
        # No module of this name remains, so its classes are pickled with their code.
        return runpy.run_path(str(path), run_name="schuss_task")
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} raised an error:\n{described(error)}") from error


def load_object(file: str, name: str | None) -> Any:
    names = run_file(Path(file).expanduser())
    if name not in names:
        hint = suggestion(name, names) if name else f"; name one, as in {file}:my_rule"
        raise InputError(f'no object "{name or ""}" in {file}{hint}')
    return names[name]

"""The errors for a user's mistake, and the words of their messages."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

EXTRAS = {"torch": "torch>=2.6", "dask": "distributed>=2027.1", "keras": "keras>=3.16", "optax": "optax>=0.2.9"}
"""What each extra of pyproject.toml installs."""

# ASCII's and Latin-1's, Unicode's line breaks and changes of direction, and the bytes of a name that are not text.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class InputError(ValueError):
    """Something the user gave cannot be used. The message says what was found, where, and what to do."""


class TaskError(InputError):
    """The user's model, loss or optimizer fails in every run. The message ends with its traceback."""


class MissingExtra(InputError, ImportError):
    """A feature needs a library that is not installed."""


def require(module: str, feature: str, extra: str = "") -> None:
    """Name the install command if an optional library is absent. By default its extra has the module's name."""
    if find_spec(module) is None:
        extra = extra or module
        # Not "schuss[extra]": on a package index that name is not this project's.
        commands = f'pip install "{EXTRAS[extra]}" (or, in a clone of Schuss, pip install ".[{extra}]")'
        raise MissingExtra(f"{feature} needs {module}; run: {commands}")


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return `; did you mean "X"?` for the known name nearest to `name`, or nothing if none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    return f'; did you mean "{by_folded[nearest[0]]}"?' if nearest else ""


def visible(text: str) -> str:
    """Spell out the control characters, which a terminal would obey."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)

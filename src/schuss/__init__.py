"""Schuss tells you which optimizer to use, with which settings, and how sure you can be."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from schuss.api import Result, compare
    from schuss.errors import InputError

__all__ = ["InputError", "Result", "compare"]

# Names load on first use, so that `import schuss` waits for neither Numba nor pandas.
_HOMES = {"InputError": "errors", "Result": "api", "compare": "api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'schuss' has no attribute {name!r}")
    return getattr(import_module(f"schuss.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

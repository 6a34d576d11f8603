"""Schuss tells you which optimizer to use, with which settings, and how sure you can be."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from schuss import keras as keras
    from schuss import optax as optax
    from schuss import optim as optim
    from schuss import papers as papers
    from schuss.api import compare, load
    from schuss.engines.third_party import ThirdParty
    from schuss.errors import InputError
    from schuss.result import Result
    from schuss.rules import ops
    from schuss.rules.catalogue import variant
    from schuss.rules.definition import rule
    from schuss.rules.histories import History
    from schuss.rules.spaces import Range
    from schuss.tasks.task import Task

__all__ = [
    "History",
    "InputError",
    "Range",
    "Result",
    "Task",
    "ThirdParty",
    "compare",
    "load",
    "ops",
    "rule",
    "variant",
]

# Names load on first use, so that `import schuss` waits for neither Numba nor pandas nor PyTorch.
_MODULES = {"keras": "keras", "optax": "optax", "optim": "optim", "papers": "papers", "ops": "rules.ops"}
_HOMES = {
    "History": "rules.histories",
    "InputError": "errors",
    "Range": "rules.spaces",
    "Result": "result",
    "Task": "tasks.task",
    "ThirdParty": "engines.third_party",
    "load": "api",
    "compare": "api",
    "rule": "rules.definition",
    "variant": "rules.catalogue",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"schuss.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"schuss.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'schuss' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

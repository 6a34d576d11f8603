"""A digest of a user's code and data that is the same in every process."""

import functools
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from enum import Enum
from hashlib import sha256
from operator import attrgetter
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, Enum, PurePath, np.generic, np.dtype)
_BOOKKEEPING = (
    "__dict__",
    "__weakref__",
    "__module__",
    "__doc__",
    "__firstlineno__",
    "__slotnames__",
    "_abc_impl",
    "__annotations__",
)


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *site.getsitepackages()]
    folders += [site.getusersitepackages(), os.path.dirname(os.path.dirname(__file__))]
    return tuple(os.path.join(folder, "") for folder in folders)


def is_installed(module: str | None) -> bool:
    """Whether a module belongs to Python, to Schuss or to an installed package, and so not to the user."""
    package = (module or "builtins").partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or getattr(sys.modules.get(module or ""), "__file__", "")
    return package in sys.stdlib_module_names or (package != "__main__" and str(path).startswith(_library_folders()))


class Fingerprint:
    """Follows the user's functions and classes into all that they refer to. Installed code counts by its version.

    Pickles will not do: they hold file names, line numbers and the addresses of tensors.
    """

    def __init__(self, *values: Any) -> None:
        self._hash = sha256()
        self._seen: dict[int, tuple[int, Any]] = {}
        self.modules: set[str] = set()
        """The user's own modules that were met."""
        self.add(*values)

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:32]

    def add(self, *values: Any) -> None:
        for value in values:
            if isinstance(value, _PLAIN):
                self._hash.update(f"{value!r},".encode(errors="backslashreplace"))
            elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
                self.add(str(value.dtype), *value.shape)
                self._hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            elif _is_a(value, "torch.Tensor"):
                self.add(*_contents(value))
            elif isinstance(value, tuple):
                self.add(len(value), *value)
            elif id(value) in self._seen:
                self.add("again", self._seen[id(value)][0])
            else:
                self._seen[id(value)] = len(self._seen), value
                self.add(tuple(self._parts(value)))

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, list | np.ndarray):
            yield from value
        elif any(_is_a(value, f"pandas.{name}") for name in ("DataFrame", "Series", "Index")):
            yield from (value.to_numpy(), *(axis.to_numpy() for axis in getattr(value, "axes", ())))
        elif isinstance(value, Mapping):
            yield from value.items()
        elif isinstance(value, set | frozenset):
            yield from sorted(Fingerprint(member).digest for member in value)
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names)
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, staticmethod | classmethod | property):
            yield value.fget if isinstance(value, property) else value.__func__
        elif isinstance(value, ModuleType | FunctionType | BuiltinFunctionType | type):
            yield from self._code(value)
        elif not hasattr(value, "__dict__"):
            yield from (type(value), re.sub(r"0x\w+", "", repr(value)))
        else:
            yield type(value)
            # An installed class's private attributes hold caches, locks and counters.
            skipped = "_" if is_installed(type(value).__module__) else "__"
            attributes = {key: each for key, each in vars(value).items() if not key.startswith(skipped)}
            if _is_a(value, "torch.nn.Module"):  # hooks are numbered in the order of the whole process
                attributes = {key: each for key, each in attributes.items() if "_hooks" not in key}
                yield from (value._parameters, value._buffers, value._modules)
                yield from (*value._forward_pre_hooks.values(), *value._forward_hooks.values())
            yield from attributes.items()

    def _code(self, value: Any) -> Iterator[Any]:
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        yield getattr(value, "__qualname__", module)
        if is_installed(module):
            package = sys.modules.get(str(module).partition(".")[0])
            yield from (module, str(getattr(package, "__dict__", {}).get("__version__")))
            yield getattr(value, "__dict__", {}).get("__wrapped__")
            return
        self.modules.add(module)
        if isinstance(value, type):
            yield value.__bases__
            yield from (item for item in vars(value).items() if item[0] not in _BOOKKEEPING)
        elif isinstance(value, FunctionType):
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
            names = list(_names(value.__code__))
            used = [value.__globals__[name] for name in names if name in value.__globals__]
            for each in (*used, *_enclosed(value)):
                yield each
                if isinstance(each, ModuleType) and not is_installed(each.__name__):
                    yield from (vars(each)[name] for name in names if name in vars(each))


def _is_a(value: Any, kind: str) -> bool:
    """Whether it is of a library's class. The library is not imported for the question."""
    library, _, name = kind.partition(".")
    return library in sys.modules and isinstance(value, attrgetter(name)(sys.modules[library]))


def _contents(tensor: Any) -> tuple[Any, ...]:
    import torch

    if torch.nn.parameter.is_lazy(tensor):
        return ()
    data = tensor.detach().cpu().to_dense().reshape(-1).contiguous().view(torch.uint8).numpy()
    return str(tensor.dtype), tuple(tensor.shape), tensor.requires_grad, data


def _names(code: CodeType) -> Iterator[str]:
    yield from (name for name in code.co_names if not name.startswith("__"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _enclosed(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # a variable that has not been set yet
            yield None

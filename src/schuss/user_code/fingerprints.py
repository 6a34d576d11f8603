"""A digest of the code and values in memory that a task refers to. It is the same in every process."""

import copyreg
import functools
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from enum import Enum
from hashlib import sha256
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from schuss.data.arrays import array_of, file_of, overlaps, span_of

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
_FILE_NAME = re.compile(r"[^\n\0]{0,1000}[./\\][^\s\0]{1,200}")


@functools.cache
def library_folders() -> tuple[str, ...]:
    folders = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *site.getsitepackages()]
    folders += [site.getusersitepackages(), os.path.dirname(os.path.dirname(__file__))]
    return tuple(os.path.join(folder, "") for folder in folders)


def is_installed(module: str | None) -> bool:
    """Whether a module belongs to Python, to Schuss or to an installed package, and so not to the user."""
    package = (module or "builtins").partition(".")[0]
    if package in sys.stdlib_module_names or package == "__main__":
        return package != "__main__"
    found = (getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in (package, module or ""))
    return _is_installed_file(next(filter(None, found), ""), package)


@functools.cache
def _is_installed_file(path: str, package: str) -> bool:
    """A folder on PYTHONPATH may hold packages too, which pip put there."""
    home = next((each.parent for each in (Path(path), *Path(path).parents) if each.stem == package), None)
    return path.startswith(library_folders()) or (home is not None and package in _installed_in(home))


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    records = (path.read_text(encoding="utf-8") for path in folder.glob("*.dist-info/RECORD"))
    return {name for record in records for name in re.findall(r"^\w+", record, re.MULTILINE)}


class Fingerprint:
    """Follows the user's functions and classes into all that they name. Installed code counts by its version.

    Any other object counts by what it would be pickled as. A whole pickle will not do: it holds file names, line
    numbers and the addresses of tensors.
    """

    def __init__(self, *values: Any) -> None:
        self._hash = sha256()
        self._seen: dict[int, tuple[int, Any]] = {}
        self.attributes: dict[tuple[Any, str], Any] = {}
        """The values that were read from the user's modules and classes."""
        self.paths: set[str] = set()
        """The texts that may name a file."""
        self.add(*values)

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:32]

    def add(self, *values: Any) -> None:
        waiting = list(reversed(values))
        while waiting:
            waiting.extend(reversed(self._add(waiting.pop())))

    def close(self) -> None:
        """Let go of all that was met, once nothing more will be added."""
        self._seen.clear()

    def _add(self, value: Any) -> tuple[Any, ...]:
        """Return what is still to be added."""
        kind, torch = type(value), sys.modules.get("torch")
        if issubclass(kind, _PLAIN):
            self._hash.update(f"{value!r},".encode(errors="backslashreplace"))
            if isinstance(value, PurePath) or (isinstance(value, str) and _FILE_NAME.fullmatch(value)):
                self.paths.add(str(value))
            return ()
        if issubclass(kind, np.ndarray) and not value.dtype.hasobject:
            return self._add_array(value)
        if torch and issubclass(kind, torch.Tensor):
            if torch.nn.parameter.is_lazy(value) or value.is_meta:
                return ()
            dense = value.dequantize() if value.is_quantized else value.detach().to_dense()
            return str(value.dtype), value.requires_grad, array_of(dense.cpu())
        if issubclass(kind, tuple):
            return len(value), *value
        if id(value) in self._seen:
            return "again", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return (tuple(self._parts(value)),)

    def _add_array(self, array: np.ndarray) -> tuple[Any, ...]:
        self.add(str(array.dtype), *array.shape)
        if place := file_of(array):
            self.paths.add(place[0])  # the file is watched, and never read
            return *place, array.strides
        if overlaps(array):
            return array.strides, span_of(array)
        self._hash.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return ()

    def _parts(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if issubclass(kind, list | np.ndarray):
            yield from value.ravel() if isinstance(value, np.ndarray) else value
        elif issubclass(kind, dict) or kind is MappingProxyType:
            yield from value.items()
        elif issubclass(kind, set | frozenset):
            yield from sorted(Fingerprint(member).digest for member in value)
        elif kind is CodeType:
            yield from (value.co_code, value.co_consts, value.co_names)
        elif kind is MethodType:
            yield from (value.__func__, value.__self__)
        elif issubclass(kind, staticmethod | classmethod | property):
            yield value.fget if isinstance(value, property) else value.__func__
        elif issubclass(kind, ModuleType | FunctionType | BuiltinFunctionType | type):
            yield from self._code(value)
        elif value is not os.environ:
            yield from _pickled(value)

    def _code(self, value: Any) -> Iterator[Any]:
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        yield module if isinstance(value, ModuleType) else value.__qualname__
        if is_installed(module):
            package = sys.modules.get(str(module).partition(".")[0])
            yield from (module, str(getattr(package, "__dict__", {}).get("__version__")))
            yield getattr(value, "__dict__", {}).get("__wrapped__")
        elif isinstance(value, ModuleType):
            yield from self._read(value, [name for name in vars(value) if not name.startswith("__")])
        elif isinstance(value, type):
            yield value.__bases__
            for name, member in vars(value).items():
                if name not in _BOOKKEEPING:
                    yield name, member
                if not name.startswith("_") and not hasattr(type(member), "__get__"):
                    self.attributes[value, name] = member
        else:
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
            yield from self._named_by(value)

    def _named_by(self, function: FunctionType) -> Iterator[Any]:
        """Of a module of the user's, only what the function's code names counts: the rest may hold the time."""
        names, texts = _names(function.__code__)
        home = sys.modules.get(function.__module__)
        found = [function.__globals__[name] for name in names if name in function.__globals__]
        if home and vars(home) is function.__globals__:
            found = self._read(home, names)
        found, opened = found + list(_enclosed(function)), set()
        for each in found:
            if not isinstance(each, ModuleType) or is_installed(each.__name__):
                yield each
            elif each not in opened:
                opened.add(each)
                found += self._read(each, names + texts)
        if {"environ", "getenv"} & {*names}:
            yield [os.environ.get(text) for text in texts]

    def _read(self, module: ModuleType, names: list[str]) -> list[Any]:
        found = {(module, name): vars(module)[name] for name in names if name in vars(module)}
        self.attributes |= found
        return list(found.values())


def _pickled(value: Any) -> tuple[Any, ...]:
    try:
        reduced: Any = copyreg.dispatch_table.get(type(value), lambda each: each.__reduce_ex__(4))(value)
    except Exception:  # an open file, a lock, or compiled code
        return type(value), getattr(value, "__dict__", None)
    if isinstance(reduced, str):
        return reduced, getattr(value, "__wrapped__", None)
    make, arguments, state, items, pairs = (list(reduced) + [None] * 3)[:5]
    head = arguments if make is copyreg.__newobj__ else (make, arguments)  # type: ignore[attr-defined]
    fields = [state]
    if isinstance(state, Mapping):
        is_library_s = is_installed(type(value).__module__)
        fields = [field for field in state.items() if not (is_library_s and _is_private_hash(*field))]
    return *head, *fields, *(items or ()), *(pairs or ())


def _is_private_hash(name: Any, value: Any) -> bool:
    """What `hash` and `id` give differs from process to process. Hugging Face's models keep such a number."""
    return type(value) is int and abs(value) > 2**32 and str(name).startswith("_")


def _names(code: CodeType) -> tuple[list[str], list[str]]:
    """The names and the texts in some code and in the functions within it."""
    names = [name for name in code.co_names if not name.startswith("__")]
    texts = [constant for constant in code.co_consts if isinstance(constant, str)]
    for inner in (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)):
        names, texts = names + inner[0], texts + inner[1]
    return names, texts


def _enclosed(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # a variable that has not been set yet
            yield None

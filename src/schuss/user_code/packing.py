"""Send a task to another process. Large arrays stay outside the pickle, and a large mapped file is only named."""

import io
import marshal
import pickle
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from numpy.lib.stride_tricks import as_strided

from schuss.data.arrays import array_of, file_of, mapped_again, span_of, tensor_of
from schuss.user_code.fingerprints import Fingerprint, is_installed

_LARGE = 2**20  # bytes
_PACKING = threading.RLock()  # cloudpickle has one list of the modules that go by value


class Packed(NamedTuple):
    payload: bytes
    arrays: Sequence[np.ndarray]

    def unpack(self, as_modules: bool = False) -> Any:
        """With `as_modules`, a script's classes and functions can be found by name, as `torch.save` needs them."""
        unpickler = pickle.Unpickler(io.BytesIO(self.payload), buffers=self.arrays)
        value, definitions = unpickler.load(), unpickler.load()
        for file, definition in definitions if as_modules else ():
            module = sys.modules.setdefault(definition.__module__, ModuleType(definition.__module__))
            vars(module).update({definition.__name__: definition} | ({"__file__": file} if file else {}))
        return value


def pack(value: Any, with_code: bool = False) -> Packed:
    """The user's code goes along where it cannot be imported, and with `with_code` always."""
    arrays: list[np.ndarray] = []

    def inline(buffer: pickle.PickleBuffer) -> bool:
        if small := buffer.raw().nbytes < _LARGE:
            return small
        arrays.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    with _PACKING, ExitStack() as undo, io.BytesIO() as file:
        pickler = _Pickler(file, protocol=5, buffer_callback=inline)
        pickler.undo, pickler.with_code, pickler.met, pickler.definitions = undo, with_code, {}, []
        pickler.dump(value)
        pickler.dump(list(pickler.definitions))
        return Packed(file.getvalue(), arrays)


class _Pickler(cloudpickle.Pickler):
    undo: ExitStack
    with_code: bool
    met: dict[str, bool]
    """Whether each module goes by value."""
    definitions: list[tuple[str | None, Any]]

    def reducer_override(self, value: Any) -> Any:
        kind, torch = type(value), sys.modules.get("torch")
        if kind in (np.ndarray, np.memmap) and value.nbytes >= _LARGE and not value.dtype.hasobject:
            return _reduced_array(value)
        if torch and kind is torch.Tensor and _is_plain(value) and value.untyped_storage().nbytes() >= _LARGE:
            return tensor_of, (array_of(value), value.dtype)
        if kind is CodeType:  # cloudpickle drops the file's name, which tracebacks and TorchScript need
            return marshal.loads, (marshal.dumps(value),)
        if issubclass(kind, FunctionType | type | ModuleType):
            home = value.__name__ if isinstance(value, ModuleType) else value.__module__
            if self._goes_by_value(home) and getattr(value, "__qualname__", "").isidentifier():
                self.definitions.append((getattr(sys.modules[home], "__file__", None), value))
        return super().reducer_override(value)

    def _goes_by_value(self, name: str) -> bool:
        if name not in self.met:
            is_own = name in sys.modules and not is_installed(name)
            self.met[name] = is_own and (self.with_code or not can_import(name))
            if self.met[name] and name not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self.undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return self.met[name]


def _is_plain(tensor: Any) -> bool:
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or vars(tensor)
    return tensor.is_cpu and str(tensor.layout) == "torch.strided" and not special


def _reduced_array(array: np.ndarray) -> Any:
    if place := file_of(array):
        return mapped_again, (*place, array.dtype, array.shape, array.strides)
    if not array.flags.c_contiguous and (span := span_of(array)) is not None:
        return as_strided, (span, array.shape, array.strides)
    return np.ascontiguousarray(array).__reduce_ex__(5)


def can_import(module: str) -> bool:
    """Whether a new process with the same `sys.path` would find it."""
    package = module.partition(".")[0]
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return package != "__main__" and any(finder.find_spec(package, None) for finder in finders)


def portable(attributes: Mapping[tuple[Any, str], Any]) -> list[tuple[Any, str, Any]]:
    """Those of a fingerprint's attributes that another process gets by an import, and that can be sent to it."""
    found = []
    for (holder, name), value in attributes.items():
        module = holder.__name__ if isinstance(holder, ModuleType) else holder.__module__
        with suppress(Exception):
            if module in sys.modules and can_import(module) and pack(value):
                found.append((holder, name, value))
    return found


def assign(attributes: Sequence[tuple[Any, str, Any]]) -> None:
    """Repeat what the caller had set after the import, as in `config.width = 64`."""
    for holder, name, value in attributes:
        own = getattr(holder, name, None)
        if own is not value and Fingerprint(own).digest != Fingerprint(value).digest:
            setattr(holder, name, value)

"""Check at each step that tensors still lie in memory as a plan expects.

Asking a tensor for its address, dtype, device, shape and strides in Python takes longer than a small one's update. So
one compiled call reads them for all tensors, through DLPack's C exchange interface.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from numba import types
from torch import Tensor

from schuss.compiler.arrays.pytorch import is_ordinary
from schuss.compiler.backend import ABSENT
from schuss.kernels.calls import by_address
from schuss.kernels.compiling import c_function, once
from schuss.kernels.machine import integers
from schuss.kernels.memory import address

UNLIKE = -2
"""Stands for the address of a tensor that is not laid out like its model."""

_INTERFACE = getattr(Tensor, "__dlpack_c_exchange_api__", None)  # since PyTorch 2.10
_KIND = attrgetter("__class__", "dtype", "nbytes", "is_cpu")
_DATA, _DEVICE, _RANK_AND_DTYPE, _SHAPE, _STRIDES, _OFFSET, _WORDS = range(7)  # of a DLTensor
_DESCRIBE = 5  # the word of the interface that holds `dltensor_from_py_object_no_sync`
_FUNCTION, _NONE, _TENSOR, _LAYOUTS, _STARTS, _ADDRESSES, _COUNT, _MODE = range(8)  # the words of a job
_LEARN, _LOCATE, _PINNED = range(3)
_HEAD = 3  # words before a layout's shape and strides: its type, its device, and its rank and dtype

_describe = by_address(types.int32(types.int64, types.int64))
_item: Any = types.ExternalFunction("PyList_GetItem", types.int64(types.int64, types.int64))
_length: Any = types.ExternalFunction("PyList_Size", types.int64(types.int64))
_type_of: Any = types.ExternalFunction("PyObject_Type", types.int64(types.int64))
_release: Any = types.ExternalFunction("Py_DecRef", types.void(types.int64))
_clear_error: Any = types.ExternalFunction("PyErr_Clear", types.void())


def _survey(job: int, tensors: int) -> int:
    words, missed = integers(job), 0
    found, starts, addresses = integers(words[_TENSOR]), integers(words[_STARTS]), integers(words[_ADDRESSES])
    for at in range(words[_COUNT]):
        tensor, layout, place = _item(tensors, at), integers(words[_LAYOUTS] + 8 * starts[at]), UNLIKE
        kind, rank = _type_of(tensor), (starts[at + 1] - starts[at] - _HEAD) // 2
        _release(kind)
        if tensor == words[_NONE]:
            place = ABSENT
        elif kind == layout[0]:
            if _describe(words[_FUNCTION], tensor, words[_TENSOR]) or not found[_DATA]:  # zeros may have no memory
                _clear_error()
            elif words[_MODE] == _LEARN:
                layout[1], layout[2], place = found[_DEVICE], found[_RANK_AND_DTYPE], found[_DATA] + found[_OFFSET]
                for axis in range(rank):
                    layout[_HEAD + 2 * axis] = integers(found[_SHAPE])[axis]
                    layout[_HEAD + 2 * axis + 1] = integers(found[_STRIDES])[axis]
            elif layout[1] == found[_DEVICE] and layout[2] == found[_RANK_AND_DTYPE]:
                differing = 0
                for axis in range(rank):
                    differing |= layout[_HEAD + 2 * axis] ^ integers(found[_SHAPE])[axis]
                    differing |= layout[_HEAD + 2 * axis + 1] ^ integers(found[_STRIDES])[axis]
                place = UNLIKE if differing else found[_DATA] + found[_OFFSET]
        if words[_MODE] == _PINNED:
            missed += place != addresses[at]
        else:
            addresses[at] = place
            missed += place < 0
    return missed


def _same_items(one: int, other: int) -> int:
    if _length(one) != _length(other):
        return 0
    for at in range(_length(one)):
        if _item(one, at) != _item(other, at):
            return 0
    return 1


@once
def _holding_the_lock(function: Any, first: Any) -> Any:
    """Compile a function of a word or a list, and a list. It may use Python's objects."""
    code = c_function(function, types.int64(types.int64, types.int64))
    call = ctypes.PYFUNCTYPE(ctypes.c_int64, first, ctypes.py_object)(code.address)
    call.code = code  # type: ignore[attr-defined]
    return call


def identity_check(objects: list[Any]) -> Callable[[list[Any]], int]:
    """Return a function that tells whether a list holds these very objects. `==` would compare tensors' values."""
    return partial(_holding_the_lock(_same_items, ctypes.py_object), objects)


def _describer(interface: Any) -> int:
    opened = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p)
    return opened(("PyCapsule_GetPointer", ctypes.pythonapi))(interface, b"dlpack_exchange_api")[_DESCRIBE]


class Survey:
    """Compares lists of tensors with a list of models, by type, device, dtype, shape and strides.

    `interface` is the capsule `__dlpack_c_exchange_api__` of the models' class. `addresses` starts with theirs,
    or with `UNLIKE` for a model that the interface cannot describe.
    """

    def __init__(self, models: Sequence[Any], interface: Any, pinned: bool) -> None:
        """With `pinned`, a tensor must have its model's address too."""
        self._starts = np.array([0, *accumulate(_HEAD + 2 * model.ndim for model in models)], np.int64)
        self._layouts, self._found = np.zeros(self._starts[-1], np.int64), np.zeros(_WORDS, np.int64)
        self._layouts[self._starts[:-1]] = [id(type(model)) for model in models]
        self.addresses = np.zeros(len(models), np.int64)
        arrays = map(address, (self._found, self._layouts, self._starts, self.addresses))
        self._words = (ctypes.c_int64 * 8)(_describer(interface), id(None), *arrays, len(models), _LEARN)
        self._job, self._call = (
            ctypes.c_void_p(ctypes.addressof(self._words)),
            _holding_the_lock(_survey, ctypes.c_void_p),
        )
        self.misses(list(models))
        self._words[_MODE] = _PINNED if pinned else _LOCATE

    def misses(self, tensors: list[Any]) -> int:
        """Count the tensors that are None or unlike their models. There must be one for each model.

        Unless the survey is pinned, `addresses` then holds each one's address, `ABSENT` or `UNLIKE`.
        """
        return self._call(self._job, tensors)

    def give_up(self, at: int) -> None:
        """Count one place as unlike from now on, without looking. A failed look, as at a sparse tensor, is slow."""
        self._layouts[self._starts[at]] = 0


class PlainSurvey:
    """`Survey` in Python, for tensors that DLPack cannot describe."""

    def __init__(self, models: Sequence[Tensor]) -> None:
        self._layouts: list[Any] = [(_KIND(model), model.stride()) for model in models]
        self.addresses = np.zeros(len(models), np.int64)

    def misses(self, tensors: list[Any]) -> int:
        self.addresses[:] = places = list(map(_place, tensors, self._layouts))
        return places.count(ABSENT) + places.count(UNLIKE)

    def give_up(self, at: int) -> None:
        self._layouts[at] = None


def survey_of(weights: Sequence[Tensor]) -> Survey | PlainSurvey:
    """Finds the addresses of gradients that are laid out like these weights."""
    return _compiled_survey(weights, pinned=False) or PlainSurvey(weights)


def watch_over(parameters: list[Tensor], state: list[Tensor]) -> Callable[[], int]:
    """Return a function that tells whether any of these has since been given other memory or another layout."""
    tensors = parameters + state
    if survey := _compiled_survey(tensors, pinned=True):
        return partial(survey.misses, tensors)

    def look() -> list[Any]:
        return [*map(Tensor.data_ptr, tensors), *map(Tensor.stride, parameters), *map(_KIND, parameters)]

    seen = look()
    return lambda: look() != seen


def _compiled_survey(models: Sequence[Tensor], pinned: bool) -> Survey | None:
    if not _INTERFACE or not all(is_ordinary(model) and (model.is_cpu or model.is_cuda) for model in models):
        return None
    survey = Survey(models, _INTERFACE, pinned)
    return None if UNLIKE in survey.addresses else survey


def _place(tensor: Tensor | None, layout: Any) -> int:
    if tensor is None:
        return ABSENT
    is_alike = layout and tensor.layout is torch.strided and (_KIND(tensor), tensor.stride()) == layout
    return (is_alike and tensor.data_ptr()) or UNLIKE

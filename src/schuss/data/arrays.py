"""Arrays that must not be copied: views of a large memory-mapped file, and windows that overlap."""

import gc
import mmap
import os
import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

LARGE_FILE = 2**28
"""A view of fewer bytes is treated like any array."""


def span_of(array: np.ndarray) -> np.ndarray | None:
    """The memory under an array as one flat view, if that is no larger than a copy would be."""
    low, high = byte_bounds(array)
    if high - low > array.nbytes or any(stride < 0 or stride % array.itemsize for stride in array.strides):
        return None
    return as_strided(array, ((high - low) // array.itemsize,), (array.itemsize,))


def overlaps(array: np.ndarray) -> bool:
    return not array.flags.c_contiguous and (span := span_of(array)) is not None and span.size < array.size


def file_of(array: np.ndarray) -> tuple[str, int] | None:
    """The file that a large array shows, and where in it the array starts."""
    low, high = byte_bounds(array)
    if high - low < LARGE_FILE or min(array.strides) < 0:
        return None
    # A tensor that was made from a map does not lead back to it, so maps are found by their addresses.
    for each in gc.get_objects():
        if issubclass(type(each), np.memmap) and isinstance(each.base, mmap.mmap) and each.filename:
            start, end = byte_bounds(each)
            if start <= low and high <= end:
                return os.fspath(each.filename), each.offset + low - start
    return None


def mapped_again(path: str, offset: int, dtype: np.dtype, shape: Any, strides: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "r"), offset, strides)


def for_random_access(array: np.ndarray) -> np.ndarray:
    """A map of a file's own, for which the system does not read megabytes around each row that is asked for."""
    if not (place := file_of(array)):
        return array
    with open(place[0], "rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if hasattr(mmap, "MADV_RANDOM"):
        memory.madvise(mmap.MADV_RANDOM)
    return np.ndarray(array.shape, array.dtype, memory, place[1], array.strides)


def array_of(tensor: Any) -> np.ndarray:
    """A view of a dense tensor on the CPU. NumPy has no bfloat16, so that is shown as int16."""
    import torch

    tensor = tensor.detach().resolve_conj().resolve_neg()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def tensor_of(array: np.ndarray, dtype: Any) -> Any:
    """Undo `array_of`."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # that the array is read-only
        return torch.from_numpy(array).view(dtype)

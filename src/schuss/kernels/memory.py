"""Arrays as machine code finds them."""

from typing import Any

import numpy as np

LINE = 64
"""The bytes in a cache line."""


def aligned(size: int, dtype: Any = np.float32) -> np.ndarray:
    """Return zeros that start on a cache line. A vector that straddles two lines costs two loads."""
    length = size * np.dtype(dtype).itemsize
    memory = np.zeros(length + LINE, np.uint8)
    skip = -address(memory) % LINE
    return memory[skip : skip + length].view(dtype)


def address(array: Any) -> int:
    """Of a NumPy array or a PyTorch tensor."""
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr()


def whole_lines(size: int) -> int:
    return -(-size // LINE) * LINE

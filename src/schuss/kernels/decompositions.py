"""QR and symmetric eigenvectors from SciPy's LAPACK, for machine code to call by name.

    routine(target, source, rows, columns, work, library)

The matrices are row-major, `work` has `work_size` elements, and `library` tells the precision. If LAPACK fails, the
target is NaN.
"""

import math
from typing import Any

import numpy as np
from llvmlite import binding
from numba import extending, types

from schuss.kernels import matrices
from schuss.kernels.calls import by_address
from schuss.kernels.compiling import c_function, inner, once
from schuss.kernels.lanes import BYTES
from schuss.kernels.machine import doubles, floats, int32s, integers

_PANEL = 32  # columns that QR takes together
_ARGUMENTS = 32  # elements at the start of the work memory, since Fortran takes even its numbers by address
_NO, _LEFT, _VECTORS, _UPPER = b"NLVU"
_SIZE, _TRANSPOSE, _GEQRT, _GEMQRT, _SYEVD = range(5)  # the words of a library
_transpose, _geqrt, _gemqrt, _syevd = (by_address(types.void(*[types.int64] * arity)) for arity in (5, 9, 14, 11))


def work_size(routine: str, rows: int, columns: int) -> int:
    if routine == "qr":
        return _ARGUMENTS + 2 * rows * columns + 2 * _PANEL * columns
    return _ARGUMENTS + 3 * rows * rows + 12 * rows + 4


@once
def library(precision: str) -> np.ndarray:
    """The bytes of a number, and the addresses of the routines for it."""
    names = (("s" if precision == "float32" else "d") + name for name in ("geqrt", "gemqrt", "syevd"))
    found = (extending.get_cython_function_address("scipy.linalg.cython_lapack", name) for name in names)
    return np.array([BYTES[precision], matrices.linked("transpose", precision).address, *found], np.int64)


@once
def linked(routine: str) -> Any:
    """Compile or load a routine. This must come before any code that calls it is compiled or loaded."""
    compiled = c_function({"qr": _qr, "eigh": _eigh}[routine], types.void(*[types.int64] * 6))
    for precision in ("float32", "float64"):
        binding.add_symbol(matrices.symbol(routine, precision), compiled.address)
    return compiled


def _qr(target: int, source: int, m: int, n: int, work: int, library: int) -> None:
    """The recursive factorisation is two to three times as fast as LAPACK's usual one."""
    words, panel = integers(library), min(_PANEL, n)
    size = words[_SIZE]
    a = work + _ARGUMENTS * size
    q, t = a + m * n * size, a + 2 * m * n * size
    spare, rows, block, info = t + _PANEL * n * size, _put(work, 0, m), _put(work, 1, panel), _put(work, 2, 0)
    _transpose(words[_TRANSPOSE], a, m, source, m, n)
    _geqrt(words[_GEQRT], rows, _put(work, 3, n), block, a, rows, t, block, spare, info)
    _fill(q, m * n, 1, size, 0.0)
    _fill(q, n, m + 1, size, 1.0)
    side, plain = _put(work, 6, _LEFT), _put(work, 7, _NO)
    # From the last panel to the first, each one's reflections change only what lies right of and below its corner.
    for j in range((n - 1) // panel * panel, -1, -panel):
        height, width, k = _put(work, 3, m - j), _put(work, 4, n - j), _put(work, 5, min(panel, n - j))
        v, its, c = a + (j * m + j) * size, t + j * panel * size, q + (j * m + j) * size
        _gemqrt(words[_GEMQRT], side, plain, height, width, k, k, v, rows, its, block, c, rows, spare, info)
    _transpose(words[_TRANSPOSE], target, n, q, n, m)


def _eigh(target: int, source: int, n: int, _: int, work: int, library: int) -> None:
    words, length = integers(library), 1 + 6 * n + 2 * n * n
    size = words[_SIZE]
    a = work + _ARGUMENTS * size
    values, spare = a + n * n * size, a + (n + 1) * n * size
    job, half, side, info = _put(work, 0, _VECTORS), _put(work, 1, _UPPER), _put(work, 2, n), _put(work, 3, 0)
    reals, wholes = _put(work, 4, length), _put(work, 5, 3 + 5 * n)
    _transpose(words[_TRANSPOSE], a, n, source, n, n)
    _syevd(words[_SYEVD], job, half, side, a, side, values, spare, reals, spare + length * size, wholes, info)
    if int32s(info)[0]:
        _fill(a, n * n, 1, size, math.nan)
    _transpose(words[_TRANSPOSE], target, n, a, n, n)


@inner
def _put(work: int, at: int, value: int) -> int:
    """Store a number or a letter, and return its address."""
    int32s(work)[at] = value
    return work + 4 * at


@inner
def _fill(start: int, count: int, stride: int, size: int, value: float) -> None:
    for i in range(count):
        if size == 4:
            floats(start)[i * stride] = value
        else:
            doubles(start)[i * stride] = value

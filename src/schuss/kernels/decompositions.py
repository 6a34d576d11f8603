"""QR and symmetric eigenvectors from SciPy's LAPACK, for machine code to call by name.

    routine(target, source, rows, columns, work)

The matrices are row-major, and `work` has `work_size` elements. If LAPACK fails, the target is NaN.
"""

import math
from typing import Any

from llvmlite import binding
from numba import extending, types

from schuss.kernels import matrices
from schuss.kernels.compiling import c_function, inner, once
from schuss.kernels.lanes import BYTES
from schuss.kernels.machine import doubles, floats, int32s

_PANEL = 32  # columns that QR takes together
_ARGUMENTS = 32  # elements at the start of the work memory, since Fortran takes even its numbers by address
_LETTERS = {"float32": "s", "float64": "d"}
_NO, _LEFT, _VECTORS, _UPPER = b"NLVU"


def work_size(routine: str, rows: int, columns: int) -> int:
    if routine == "qr":
        return _ARGUMENTS + 2 * rows * columns + 2 * _PANEL * columns
    return _ARGUMENTS + 3 * rows * rows + 12 * rows + 4


def _routines(precision: str) -> dict[str, Any]:
    size, array = BYTES[precision], floats if precision == "float32" else doubles

    def external(name: str, arity: int) -> Any:
        return types.ExternalFunction(matrices.symbol(name, precision), types.void(*[types.int64] * arity))

    transpose, geqrt, gemqrt, syevd = map(external, ("transpose", "geqrt", "gemqrt", "syevd"), (5, 9, 14, 11))

    def qr(target: int, source: int, m: int, n: int, work: int) -> None:
        """The recursive factorisation is two to three times as fast as LAPACK's usual one."""
        a = work + _ARGUMENTS * size
        q, t = a + m * n * size, a + 2 * m * n * size
        spare, panel = t + _PANEL * n * size, min(_PANEL, n)
        transpose(a, m, source, m, n)
        rows, block, info = _put(work, 0, m), _put(work, 1, panel), _put(work, 2, 0)
        geqrt(rows, _put(work, 3, n), block, a, rows, t, block, spare, info)
        for i in range(m * n):
            array(q)[i] = 0
        for i in range(n):
            array(q)[i * m + i] = 1
        # From the last panel to the first, each one's reflections change only what lies right of and below its corner.
        for j in range((n - 1) // panel * panel, -1, -panel):
            height, width, count = _put(work, 3, m - j), _put(work, 4, n - j), _put(work, 5, min(panel, n - j))
            corner, side, plain = (j * m + j) * size, _put(work, 6, _LEFT), _put(work, 7, _NO)
            its = t + j * panel * size
            gemqrt(
                side, plain, height, width, count, count, a + corner, rows, its, block, q + corner, rows, spare, info
            )
        transpose(target, n, q, n, m)

    def eigh(target: int, source: int, n: int, _: int, work: int) -> None:
        a = work + _ARGUMENTS * size
        values, length = a + n * n * size, 1 + 6 * n + 2 * n * n
        spare = values + n * size
        transpose(a, n, source, n, n)
        job, half, side, info = _put(work, 0, _VECTORS), _put(work, 1, _UPPER), _put(work, 2, n), _put(work, 3, 0)
        lengths = _put(work, 4, length), _put(work, 5, 3 + 5 * n)
        syevd(job, half, side, a, side, values, spare, lengths[0], spare + length * size, lengths[1], info)
        for i in range(n * n if int32s(info)[0] else 0):
            array(a)[i] = math.nan
        transpose(target, n, a, n, n)

    return {"qr": qr, "eigh": eigh}


@inner
def _put(work: int, at: int, value: int) -> int:
    """Store a number or a letter, and return its address."""
    int32s(work)[at] = value
    return work + 4 * at


@once
def link(precision: str) -> list[Any]:
    """Compile or load both routines. This must come before any code that calls them is compiled or loaded."""
    matrices.link(precision)
    for name in ("geqrt", "gemqrt", "syevd"):
        found = extending.get_cython_function_address("scipy.linalg.cython_lapack", _LETTERS[precision] + name)
        binding.add_symbol(matrices.symbol(name, precision), found)
    compiled = []
    for name, function in _routines(precision).items():
        function.__name__ = matrices.symbol(name, precision)
        compiled.append(c_function(function, types.void(*[types.int64] * 5)))
        binding.add_symbol(function.__name__, compiled[-1].address)
    return compiled

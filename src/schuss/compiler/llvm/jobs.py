"""Call many kernels in one compiled call, on one thread or several."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

from schuss.compiler.backend import ABSENT
from schuss.compiler.table import Column
from schuss.kernels.calls import by_address
from schuss.kernels.compiling import c_function, once
from schuss.kernels.machine import flush_subnormals, integers, restore_mode, take_next
from schuss.kernels.memory import address

_NEXT, _THREAD, _PARTS, _BOUNDS, _CALLS, _SCRATCH, _STRIDE, _THREADS = range(8)  # the words of a job
_GRADIENT, _BRANCH, _OWN_SCRATCH = map(int, (Column.GRADIENT, Column.BRANCH, Column.SCRATCH))

Launch = Callable[[Any, int, int], None]
"""launch(worker, job, threads) calls a C function with the job's address on that many threads, and waits."""


class KernelCall(NamedTuple):
    """Runs the entries of a listing from `first` up to `last`, on the blocks from `start` up to `stop`.

    It is left out if the row has no gradient, or takes another branch. A branch of -1 stands for any.
    """

    listing: int
    row: int
    branch: int
    first: int
    last: int
    start: int
    stop: int


_WORDS = len(KernelCall._fields)
_call_kernel = by_address(types.void(*[types.int64] * 5))

call_job = by_address(types.void(types.int64))
"""`call_job(worker().address, job.address)` runs a job of one thread from compiled code."""


def _work(job: int) -> None:
    words, mode = integers(job), flush_subnormals()
    bounds, alone = integers(words[_BOUNDS]), words[_THREADS] == 1
    scratch = words[_SCRATCH] + (0 if alone else words[_STRIDE] * take_next(job + 8 * _THREAD))
    part = 0 if alone else take_next(job)
    while part < words[_PARTS]:
        for at in range(bounds[part], bounds[part + 1]):
            call = integers(words[_CALLS] + 8 * _WORDS * at)
            row = integers(call[1])
            if row[_GRADIENT] != ABSENT and (call[2] < 0 or call[2] == row[_BRANCH]):
                listing, memory = integers(call[0]), row[_OWN_SCRATCH] or scratch
                for entry in range(call[3], call[4]):
                    _call_kernel(listing[2 * entry], call[1], memory, listing[2 * entry + 1], call[5], call[6])
        part = part + 1 if alone else take_next(job)
    restore_mode(mode)


@once
def worker() -> Any:
    return c_function(_work, types.void(types.int64))


class Job:
    """Lists of calls. Each thread takes the next list that is free, and has `stride` bytes of the scratch memory."""

    def __init__(
        self, parts: Sequence[Sequence[KernelCall]], threads: int, scratch: int, stride: int, launch: Launch
    ) -> None:
        self.calls = np.array([call for part in parts for call in part], np.int64)
        self.bounds = np.cumsum([0, *map(len, parts)], dtype=np.int64)
        arrays = address(self.bounds), address(self.calls)
        self.words = (ctypes.c_int64 * 8)(0, 0, len(parts), *arrays, scratch, stride, threads)
        self.address, self.threads, self.launch = ctypes.addressof(self.words), threads, launch
        self.worker = worker()
        self.call = self.worker.ctypes

    def __call__(self) -> None:
        if self.threads > 1:
            self.words[_NEXT] = self.words[_THREAD] = 0
            self.launch(self.worker, self.address, self.threads)
        else:
            self.call(self.address)


def launch_in_new_threads(worker: Any, job: int, threads: int) -> None:
    others = [threading.Thread(target=worker.ctypes, args=(job,)) for _ in range(threads - 1)]
    for thread in others:
        thread.start()
    try:
        worker.ctypes(job)
    finally:
        for thread in others:
            thread.join()


def launcher_of(library: str) -> Launch:
    """Launch on the OpenMP threads of a loaded library where that is possible, and else on new threads.

    Those threads spin for a while after each of the library's operations, so new ones would fight them for the
    cores. Numba's own pools are avoided: they reset PyTorch's thread count and do not survive a fork.
    """
    try:
        openmp = ctypes.CDLL(library)
        parallel, pause = openmp.GOMP_parallel, openmp.omp_pause_resource_all
    except (OSError, AttributeError):
        return launch_in_new_threads
    if sys.platform != "linux":
        return launch_in_new_threads
    parallel.argtypes, parallel.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    # A child would wait for ever for threads that were not copied. Once released, they start anew when needed.
    os.register_at_fork(before=lambda: pause(1))
    return lambda worker, job, threads: parallel(worker.address, job, threads, 0)

"""Call many kernels in one compiled call, sharing their elements out among threads."""

import ctypes
import heapq
import math
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

from schuss.kernels.binding import address, aligned
from schuss.kernels.calls import call_kernel
from schuss.kernels.compiling import c_function, once
from schuss.kernels.kernel import Field
from schuss.kernels.machine import flush_subnormals, integers, restore_mode, take_next

ABSENT = -1
"""Given as the address of a gradient, this leaves its tensor and its state as they are."""

_GRAIN = 256  # a multiple of every kernel's stride, so that no element's result depends on the threads
_COST_OF_A_THREAD = 20_000  # in the elements of a simple rule; less is not worth waking one for
_COST_OF_A_PART = 500_000  # a larger share is divided, so that a thread that is done early can take over some

_NEXT, _PARTS, _BOUNDS, _CALLS = range(4)  # the words of a job
_CALL = 6  # words in a call: the kernel and its five arguments
_GRADIENT = int(Field.GRADIENT)

Launch = Callable[[Any, int, int], None]
"""launch(worker, job, threads) calls a C function with the job's address on that many threads, and waits."""


class Update(NamedTuple):
    """One tensor's part in a step."""

    kernel: int
    record: list[int]
    numbers: int
    cost: float
    """Of the whole tensor, counted in the elements of a simple rule."""
    scratch: int
    """The bytes that a matrix rule needs. Such a tensor is not divided."""


def _work(job: int) -> None:
    words, mode = integers(job), flush_subnormals()
    bounds = integers(words[_BOUNDS])
    while True:
        part = take_next(job)
        if part >= words[_PARTS]:
            break
        for at in range(bounds[part], bounds[part + 1]):
            call = integers(words[_CALLS] + 8 * _CALL * at)
            if integers(call[1])[_GRADIENT] != ABSENT:
                call_kernel(call[0], call[1], call[2], call[3], call[4], call[5])
    restore_mode(mode)


@once
def _worker() -> Any:
    return c_function(_work, types.void(types.int64))


class _Job:
    """Lists of calls. Each thread takes the next list that is free."""

    def __init__(self, parts: Sequence[Sequence[tuple[int, ...]]], threads: int) -> None:
        self.calls = np.array([call for part in parts for call in part], np.int64)
        self.bounds = np.cumsum([0, *map(len, parts)], dtype=np.int64)
        self.words = (ctypes.c_int64 * 4)(0, len(parts), address(self.bounds), address(self.calls))
        self.address, self.threads, self.worker = ctypes.addressof(self.words), min(threads, len(parts)), _worker()
        self.call = self.worker.ctypes

    def run(self, launch: Launch) -> None:
        self.words[_NEXT] = 0
        if self.threads > 1:
            launch(self.worker, self.address, self.threads)
        else:
            self.call(self.address)


class SharedStep:
    """A step of many tensors, planned once."""

    def __init__(self, updates: Sequence[Update], threads: int) -> None:
        width = max(len(update.record) for update in updates)
        self.records = np.array([update.record + [0] * (width - len(update.record)) for update in updates], np.int64)
        self.gradients = self.records[:, Field.GRADIENT]
        total, scratch = sum(update.cost for update in updates), max(update.scratch for update in updates)
        threads = max(1, min(threads, int(total / _COST_OF_A_THREAD)))
        count = threads if scratch or threads == 1 else threads * math.ceil(total / threads / _COST_OF_A_PART)
        self.scratch = [aligned(scratch, np.uint8) for _ in range(count if scratch else 0)]
        parts: list[list[tuple[int, ...]]] = [[] for _ in range(count)]
        loads, commits, first = [(0.0, part) for part in range(count)], [], address(self.records)
        # Whole matrices go first, largest first. The divisible tensors then fill each part to its share.
        for row in sorted(range(len(updates)), key=lambda row: -updates[row].cost * bool(updates[row].scratch)):
            update, start, size = updates[row], 0, updates[row].record[Field.SIZE]
            call = (update.kernel, first + 8 * width * row, update.numbers)
            while True:
                load, part = loads[0]
                room = max(total / count - load, 0) / update.cost * size
                stop = size if update.scratch else min(size, start + _GRAIN * (int(room) // _GRAIN + 1))
                parts[part].append((*call, start, stop, stop - start == size))
                heapq.heapreplace(loads, (load + update.cost * (stop - start) / size, part))
                if stop == size:
                    break
                start = stop
            if update.scratch:
                self.records[row, Field.SCRATCH] = address(self.scratch[part])
            if start:  # its step count may change only when all threads have read it
                commits.append((*call, 0, 0, 1))
        self.jobs = [_Job([part for part in parts if part], threads), *([_Job([commits], 1)] if commits else [])]

    def run(self, gradients: Sequence[int] | np.ndarray, launch: Launch) -> None:
        """`gradients` are addresses or `ABSENT`, in the order of the updates."""
        self.gradients[:] = gradients
        for job in self.jobs:
            job.run(launch)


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

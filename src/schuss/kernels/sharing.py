"""Call many kernels in one compiled call, sharing their elements out among threads."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

from schuss.kernels.binding import address, aligned
from schuss.kernels.compiling import c_function, once
from schuss.kernels.kernel import Field
from schuss.kernels.machine import call_kernel, flush_subnormals, integers, restore_mode, take_next

_GRAIN = 256  # a multiple of every kernel's stride, so that no element's result depends on the threads
_COST_OF_A_THREAD = 20_000  # in the elements of a simple rule; less is not worth waking one for

_NEXT, _PARTS, _BOUNDS, _CALLS = range(4)  # the words of a job
_CALL = 6  # words in a call: the kernel and its five arguments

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
            call_kernel(call[0], call[1], call[2], call[3], call[4], call[5])
    restore_mode(mode)


@once
def _worker() -> Any:
    return c_function(_work, types.void(types.int64))


class _Job:
    """Lists of calls. Each thread takes the next list that is free."""

    def __init__(self, parts: Sequence[Sequence[tuple[int, ...]]]) -> None:
        self.calls = np.array([call for part in parts for call in part], np.int64)
        self.bounds = np.cumsum([0, *map(len, parts)], dtype=np.int64)
        self.words = (ctypes.c_int64 * 4)(0, len(parts), address(self.bounds), address(self.calls))
        self.address, self.threads, self.worker = ctypes.addressof(self.words), len(parts), _worker()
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
        self.records = np.zeros((len(updates), max(len(update.record) for update in updates)), np.int64)
        self.gradients = self.records[:, Field.GRADIENT]
        total = sum(update.cost for update in updates)
        threads = max(1, min(threads, int(total / _COST_OF_A_THREAD)))
        self.scratch = [aligned(max(update.scratch for update in updates), np.uint8) for _ in range(threads)]
        parts: list[list[tuple[int, ...]]] = [[] for _ in range(threads)]
        loads, commits, first = [0.0] * threads, [], address(self.records)
        # Whole matrices go first, largest first. The divisible tensors then fill each thread to its share.
        for row in sorted(range(len(updates)), key=lambda row: -updates[row].cost * bool(updates[row].scratch)):
            update, start, size = updates[row], 0, updates[row].record[Field.SIZE]
            self.records[row, : len(update.record)] = update.record
            call = (update.kernel, first + row * self.records.strides[0], update.numbers)
            while True:
                part = loads.index(min(loads))
                room = max(total / threads - loads[part], 0) / update.cost * size
                stop = size if update.scratch else min(size, start + _GRAIN * (int(room) // _GRAIN + 1))
                parts[part].append((*call, start, stop, stop - start == size))
                loads[part] += update.cost * (stop - start) / size
                self.records[row, Field.SCRATCH] = address(self.scratch[part]) if update.scratch else 0
                if stop == size:
                    break
                start = stop
            if start:  # its step count may change only when all threads have read it
                commits.append((*call, 0, 0, 1))
        self.jobs = [_Job([part for part in parts if part]), *([_Job([commits])] if commits else [])]

    def run(self, gradients: Sequence[int], launch: Launch) -> None:
        """`gradients` are addresses, in the order of the updates."""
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

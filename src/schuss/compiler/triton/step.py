"""A step on a GPU: the CPU runs the heads and sends the table, and each stage is one launch or one library call."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from schuss.compiler.arrays.library import is_coarse, library_call
from schuss.compiler.backend import Backend, Target
from schuss.compiler.llvm.jobs import Job, KernelCall, launch_in_new_threads
from schuss.compiler.llvm.listing import Listing
from schuss.compiler.lowering import Call, Lowered, lower
from schuss.compiler.table import Column, Table
from schuss.compiler.tracing import trace
from schuss.compiler.triton.kernel import BLOCK, kernel_of, source_of
from schuss.kernels.memory import address
from schuss.rules.catalogue import find
from schuss.rules.shapes import Shape, size_of

MOST_SCRATCH = 2**28
"""Bytes, unless a single tensor needs more."""


@cache
def is_available(device: torch.device) -> bool:
    """Whether Triton can launch a kernel there. It needs a C compiler and a recent GPU, so one is tried."""
    if device.type != "cuda" or find_spec("triton") is None:
        return False
    flags, numbers = (sgd := find("sgd")).configure({})
    found, weight = trace(sgd, flags, (1,)), torch.zeros(1, dtype=torch.float32, device=device)
    try:
        TritonStep([Target(found.step, found.lengths((1,)), np.array([*numbers.values()]), weight, {})])
    except Exception as error:
        warnings.warn(f"Triton failed, so Schuss goes on with slower plain tensor code: {error}", stacklevel=2)
        return False
    return True


class TritonStep(Backend):
    """Targets lie on one device, as their programs see them. Only `launch` can be captured in a CUDA graph."""

    def __init__(self, targets: Sequence[Target]) -> None:
        super().__init__(targets)
        device = targets[0].weight.device
        lowered = [lower(each.program, True, is_coarse(each)) for each in targets]
        self.table = table = Table(targets, lowered, self.sums)
        self._host = torch.from_numpy(table.memory)
        self._words = torch.zeros_like(self._host, device=device)
        self.totals = self._words[table.words.size :].view(torch.float64)
        table.words[:, Column.TOTALS] = self._words.data_ptr() + table.words.nbytes

        unbuffered = defaultdict(list)
        for at, row in enumerate(table.rows):
            if not row.lowered.buffers:
                unbuffered[row.lowered].append(at)
        buffered = (at for at, row in enumerate(table.rows) if row.lowered.buffers)
        batches = [*unbuffered.values(), *table.batches(buffered, MOST_SCRATCH)]
        turns = [[(batch, table.lay_out(batch))] for batch in batches]
        self.scratch = table.allot(turns, 0, partial(torch.empty, dtype=torch.uint8, device=device))

        first, stride = address(table.words), table.words.strides[0]
        self._listings = table.for_each_size(partial(Listing, count=1))
        heads = [
            KernelCall(each.address, first + at * stride, -1, 0, 1, 0, 0) for at, each in enumerate(self._listings)
        ]
        self._heads = Job([heads], 1, 0, 0, launch_in_new_threads)
        self._words.copy_(self._host)
        self._launches: list[list[tuple[int, np.ndarray | None, list[Callable[[], Any]]]]] = [
            [] for _ in self.completed
        ]
        with self._current():
            for batch in batches:
                self._plan(batch, table.rows[batch[0]].lowered)

    def send(self, addresses: np.ndarray, gradients: Sequence[Any] = ()) -> None:
        self.table.send(addresses)
        self._heads()
        self._words.copy_(self._host.pin_memory() if self._words.is_cuda else self._host, non_blocking=True)

    def run(self, round: int) -> None:
        with self._current():
            for branch, batch, launches in self._launches[round]:
                if batch is None or self.table.taking(branch, batch).any():
                    for launch in launches:
                        launch()

    def _plan(self, batch: list[int], lowered: Lowered) -> None:
        width, owners = self.table.words.shape[1], cache(partial(self._owners, batch))
        for branch, (program, rounds) in enumerate(lowered.branches):
            for round, stages in enumerate(rounds):
                launches: list[Callable[[], Any]] = []
                for stage in stages:
                    if isinstance(stage, Call):
                        launches.append(library_call(self.table, batch, branch, stage, self.scratch))
                        continue
                    kernel, its = kernel_of(source_of(lowered, program, stage)), owners(stage.shape)
                    kernel[(1,)](self._words, its, width, branch)  # no row has a gradient yet, so this only compiles
                    launches.append(partial(kernel[(len(its),)], self._words, its, width, branch))
                self._launches[round].append((branch, np.array(batch) if len(lowered.branches) > 1 else None, launches))

    def _owners(self, batch: list[int], shape: Shape) -> torch.Tensor:
        blocks = np.array([-(-size_of(shape, self.table.rows[at].target.lengths) // BLOCK) for at in batch])
        numbers = np.arange(blocks.sum()) - np.repeat(blocks.cumsum() - blocks, blocks)
        owners = np.stack([np.repeat(batch, blocks), numbers], 1).astype(np.int32)
        return torch.from_numpy(owners).to(self._words.device)

    def _current(self) -> torch.cuda.device:
        return torch.cuda.device(self._words.get_device())  # Triton launches on the current device

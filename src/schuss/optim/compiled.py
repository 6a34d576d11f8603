"""GPU tensors: one launch of a rule's kernel for all of them, after one copy of their addresses and scalars."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from itertools import accumulate

import numpy as np
import torch

from schuss.kernels.binding import address, record_for
from schuss.kernels.kernel import kernel_for
from schuss.kernels.sharing import SharedStep, Update, launch_in_new_threads
from schuss.optim.gpu_kernel import BLOCK, Column, arrays, gpu_kernel_for, host_program, scalars, width
from schuss.optim.tensors import Tracked
from schuss.rules.catalogue import find
from schuss.rules.program import Program
from schuss.rules.recording import record


@cache
def is_available(device: torch.device) -> bool:
    """Whether Triton can launch a kernel there. It needs a C compiler and a recent GPU, so one is tried."""
    if device.type != "cuda" or find_spec("triton") is None:
        return False
    sgd = find("sgd")
    program = record(sgd, sgd.configure({}).flags).step
    table = torch.zeros(width(program), dtype=torch.int64, device=device)  # one tensor, of no elements
    try:
        with torch.cuda.device(device):
            gpu_kernel_for(program)[(1,)](table, table.new_zeros(1, dtype=torch.int32))
    except Exception as error:
        warnings.warn(f"Triton failed, so Schuss goes on with slower plain tensor code: {error}", stacklevel=2)
        return False
    return True


class CompiledStep:
    """Elementwise tensors on one device. Those that share a program share a launch."""

    def __init__(self, tensors: Sequence[Tracked]) -> None:
        members: dict[Program, list[int]] = defaultdict(list)
        for at, tracked in enumerate(tensors):
            members[tracked.recording.step].append(at)
        edges = [0, *accumulate(len(each) * width(program) for program, each in members.items())]
        self.device = tensors[0].weight.device
        self.words = np.zeros(edges[-1], np.int64)
        self.host = torch.from_numpy(self.words)
        self.table = torch.zeros_like(self.host, device=self.device)
        self.gradients = np.empty(len(tensors), np.intp)
        """Where each tensor's gradient stands among the words."""
        self.launches, updates = [], dict[int, Update]()
        for (program, places), start, stop in zip(members.items(), edges, edges[1:], strict=False):
            rows, own = self.words[start:stop].reshape(len(places), -1), [tensors[at] for at in places]
            self.gradients[places] = np.arange(start + Column.GRADIENT, stop, width(program))
            blocks = _fill(rows, program, own)
            owners = torch.from_numpy(np.repeat(np.arange(len(own), dtype=np.int32), blocks)).to(self.device)
            kernel, table = gpu_kernel_for(program), self.table[start:stop]
            with self._current():
                kernel[(1,)](table, owners)  # with a size of 0 this only compiles, before anything has changed
            self.launches.append((kernel[(len(owners),)], table, owners))
            updates.update(zip(places, _host_updates(rows, program, own), strict=True))
        self.scalars = SharedStep([updates[at] for at in range(len(tensors))], 1)

    def __call__(self, addresses: np.ndarray) -> None:
        self.send(addresses)
        self.launch()

    def send(self, addresses: np.ndarray) -> None:
        """Count the step, and start to copy the table to the device. Takes each gradient's address, or `ABSENT`."""
        self.words[self.gradients] = addresses
        self.scalars.run(addresses, launch_in_new_threads)
        self.table.copy_(self.host.pin_memory() if self.table.is_cuda else self.host, non_blocking=True)

    def launch(self) -> None:
        """This part can be captured in a CUDA graph."""
        with self._current():
            for kernel, table, owners in self.launches:
                kernel(table, owners)

    def _current(self) -> torch.cuda.device:
        return torch.cuda.device(self.table.get_device())  # Triton launches on the current device


def _fill(rows: np.ndarray, program: Program, tensors: Sequence[Tracked]) -> np.ndarray:
    """Write what stays the same from step to step, and return each tensor's number of blocks."""
    rows[:, Column.SIZE] = [tracked.weight.numel() for tracked in tensors]
    rows[:, Column.WEIGHT] = [tracked.weight.data_ptr() for tracked in tensors]
    for column, name in enumerate(arrays(program), Column.STATE):
        rows[:, column] = [tracked.state[name].data_ptr() for tracked in tensors]
    blocks = -(-rows[:, Column.SIZE] // BLOCK)
    rows[:, Column.FIRST_BLOCK] = blocks.cumsum() - blocks
    return blocks


def _host_updates(rows: np.ndarray, program: Program, tensors: Sequence[Tracked]) -> list[Update]:
    """The CPU's kernel works out each tensor's scalars, and writes them into its row."""
    host, names, updates = host_program(program), scalars(program), []
    kernel, first = kernel_for(host).address, address(rows[:, width(program) - len(names) :])
    for row, tracked in enumerate(tensors):
        state = {name: value.data_ptr() for name, value in tracked.state.items()}
        state |= {name: first + row * rows.strides[0] + i * rows.itemsize for i, name in enumerate(names)}
        updates.append(Update(kernel, record_for(host, (1,), 0, 0, 0, state), address(tracked.settings.array), 1, 0))
    return updates

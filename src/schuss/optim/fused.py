"""CPU tensors: each rule as one pass over memory, on PyTorch's own threads."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from schuss.kernels import stages
from schuss.kernels.arithmetic import TRANSCENDENTAL
from schuss.kernels.binding import record_for
from schuss.kernels.kernel import kernel_for
from schuss.kernels.lanes import BYTES
from schuss.kernels.sharing import SharedStep, Update, launcher_of
from schuss.optim.tensors import Tracked, lies_flat
from schuss.rules.program import Program
from schuss.rules.values import FLAT

_LAUNCH = launcher_of(torch._C.__file__)
_COST_OF_A_CALL = 100  # in the elements of a simple rule
_MULTIPLICATIONS = 20  # of a matrix product, in the time of such an element


def accepts(tracked: Tracked) -> bool:
    weight = tracked.weight
    if not weight.is_cpu or not lies_flat(weight):
        return False
    # A channels-last convolution is a matrix too, with its columns in another order.
    return tracked.recording.step.shape == FLAT or len(weight) == 1 or weight.stride(0) * len(weight) == weight.numel()


class FusedStep:
    """Runs a program on each tensor, all in one call. By default that is the tensor's step."""

    def __init__(self, tensors: Sequence[Tracked], programs: Sequence[Program] = ()) -> None:
        programs = programs or [tracked.recording.step for tracked in tensors]
        self.shared = SharedStep(list(map(_update, tensors, programs)), torch.get_num_threads())

    def __call__(self, addresses: np.ndarray) -> None:
        """Takes the address of each gradient, or `ABSENT`."""
        self.shared.run(addresses, _LAUNCH)


def product_size(matrix: Tensor) -> int:
    """The multiplications in the product of a matrix and its transpose, along the shorter side."""
    return matrix.numel() * min(len(matrix), matrix.numel() // len(matrix))


def _update(tracked: Tracked, program: Program) -> Update:
    weight, state = tracked.weight, {name: value.data_ptr() for name, value in tracked.state.items()}
    record = record_for(program, weight.shape, weight.data_ptr(), 0, 0, state)
    kernel, element_cost = _kernel_and_cost(program)
    cost, scratch = float(_COST_OF_A_CALL + weight.numel() * element_cost), 0
    if program.shape != FLAT:
        cost += product_size(weight) * sum(node.op == "matmul" for node in program.nodes) / _MULTIPLICATIONS
        elements = stages.plan(program).scratch_size(len(weight), weight.numel() // len(weight))
        scratch = 1 + BYTES[program.precision] * elements
    return Update(kernel, record, tracked.settings.address, cost, scratch)


@cache
def _kernel_and_cost(program: Program) -> tuple[int, int]:
    series = sum(bool(node.shape) and node.op in TRANSCENDENTAL for node in program.nodes)
    return kernel_for(program).address, 1 + series

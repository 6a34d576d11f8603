"""CPU tensors: each rule as one pass over memory, on PyTorch's own threads."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn

from schuss.kernels import stages
from schuss.kernels.arithmetic import TRANSCENDENTAL
from schuss.kernels.binding import address, record_for
from schuss.kernels.kernel import kernel_for
from schuss.kernels.lanes import BYTES
from schuss.kernels.sharing import SharedStep, Update, launcher_of
from schuss.optim.tensors import Tracked, is_dense, same_layout
from schuss.rules.program import Program
from schuss.rules.values import FLAT

_LAUNCH = launcher_of(torch._C.__file__)
_LARGEST_PRODUCT = 2**23  # multiplications; beyond this PyTorch's threaded products are faster


def lies_flat(tracked: Tracked, gradient: Tensor) -> bool:
    """Whether the weight, the gradient and the state can be read as flat arrays in one order."""
    weight = tracked.weight
    return (
        all(type(each) in (Tensor, nn.Parameter) and not each.is_neg() for each in (weight, gradient))
        and (gradient.dtype, gradient.device) == (weight.dtype, weight.device)
        and is_dense(weight)
        and same_layout(weight, gradient)
    )


def accepts(tracked: Tracked, gradient: Tensor) -> bool:
    weight = tracked.weight
    if not weight.is_cpu or not lies_flat(tracked, gradient):
        return False
    if tracked.recording.step.shape == FLAT:
        return True
    # A channels-last convolution is a matrix too, with its columns in another order.
    by_rows = len(weight) == 1 or weight.stride(0) * len(weight) == weight.numel()
    return by_rows and _product_size(weight) <= _LARGEST_PRODUCT


class FusedStep:
    def __init__(self, tensors: Sequence[Tracked]) -> None:
        self.shared = SharedStep([_update(tracked) for tracked in tensors], torch.get_num_threads())

    def __call__(self, gradients: Sequence[Tensor]) -> None:
        self.shared.gradients[:] = list(map(Tensor.data_ptr, gradients))
        self.shared.run(_LAUNCH)


def _update(tracked: Tracked) -> Update:
    program, weight = tracked.recording.step, tracked.weight
    state = {name: value.data_ptr() for name, value in tracked.state.items()}
    record = record_for(program, weight.shape, weight.data_ptr(), 0, 0, state)
    cost, scratch = float(weight.numel() * _cost_of_an_element(program)), 0
    if program.shape != FLAT:
        cost += _product_size(weight) * sum(node.op == "matmul" for node in program.nodes) / 20
        scratch = 1 + BYTES[program.precision] * stages.plan(program).scratch_size(
            len(weight), weight.numel() // len(weight)
        )
    return Update(kernel_for(program).address, record, address(tracked.settings.array), cost, scratch)


@cache
def _cost_of_an_element(program: Program) -> int:
    return 1 + sum(bool(node.shape) and node.op in TRANSCENDENTAL for node in program.nodes)


def _product_size(matrix: Tensor) -> int:
    return matrix.numel() * min(len(matrix), matrix.numel() // len(matrix))

"""CPU tensors: each rule as one pass over memory, on PyTorch's own threads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor, nn

from schuss.kernels import stages
from schuss.kernels.arithmetic import TRANSCENDENTAL
from schuss.kernels.binding import address, record_for
from schuss.kernels.kernel import kernel_for
from schuss.kernels.lanes import BYTES
from schuss.kernels.sharing import SharedStep, Update, launcher_of
from schuss.optim import replay
from schuss.optim.tensors import Tracked, is_dense, same_layout
from schuss.rules.cutting import CARRIED, cut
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
    weight, program = tracked.weight, tracked.recording.step
    if not weight.is_cpu or not lies_flat(tracked, gradient):
        return False
    if program.shape == FLAT:
        return True
    # A channels-last convolution is a matrix too, with its columns in another order.
    by_rows = len(weight) == 1 or weight.stride(0) * len(weight) == weight.numel()
    return by_rows and (not _is_large_matrix(tracked) or cut(program) is not None)


class FusedStep:
    """Elementwise tensors and small matrices go in one call. A large matrix takes PyTorch's products between two."""

    def __init__(self, tensors: Sequence[Tracked]) -> None:
        self.whole = [at for at, tracked in enumerate(tensors) if not _is_large_matrix(tracked)]
        self.shared = (
            _shared([_update(tensors[at], tensors[at].recording.step) for at in self.whole]) if self.whole else None
        )
        large = {at: tracked for at, tracked in enumerate(tensors) if _is_large_matrix(tracked)}
        sizes = [tracked.weight.numel() * BYTES[tracked.recording.step.precision] for tracked in large.values()]
        memory = torch.empty(max(sizes, default=0), dtype=torch.uint8, device="cpu")
        self.large = {at: _LargeMatrix(tracked, memory) for at, tracked in large.items()}

    def __call__(self, gradients: Sequence[Tensor]) -> None:
        addresses = list(map(Tensor.data_ptr, gradients))
        for at, matrix in self.large.items():
            matrix.step(addresses[at])
        if self.shared:
            self.shared.run([addresses[at] for at in self.whole] if self.large else addresses, _LAUNCH)


class _LargeMatrix:
    def __init__(self, tracked: Tracked, memory: Tensor) -> None:
        program, weight = tracked.recording.step, tracked.weight
        parts = cut(program)
        assert parts is not None
        carried = memory[: weight.numel() * BYTES[program.precision]].view(getattr(torch, program.precision))
        self.tracked = replace(tracked, state=tracked.state | {CARRIED: carried.view(len(weight), -1)})
        self.before, self.after = (_shared([_update(self.tracked, part)]) for part in (parts.before, parts.after))
        self.products = parts.products

    def step(self, gradient: int) -> None:
        state = {name: value for name, value in self.tracked.state.items() if name == CARRIED or not value.ndim}
        self.before.run([gradient], _LAUNCH)
        replay.update(self.products, self.tracked.settings.numbers, state[CARRIED], None, state)
        self.after.run([gradient], _LAUNCH)


def _shared(updates: Sequence[Update]) -> SharedStep:
    return SharedStep(updates, torch.get_num_threads())


def _update(tracked: Tracked, program: Program) -> Update:
    weight, state = tracked.weight, {name: value.data_ptr() for name, value in tracked.state.items()}
    record = record_for(program, weight.shape, weight.data_ptr(), 0, 0, state)
    cost, scratch = float(weight.numel() * _cost_of_an_element(program)), 0
    if program.shape != FLAT:
        cost += _product_size(weight) * sum(node.op == "matmul" for node in program.nodes) / 20
        elements = stages.plan(program).scratch_size(len(weight), weight.numel() // len(weight))
        scratch = 1 + BYTES[program.precision] * elements
    return Update(kernel_for(program).address, record, address(tracked.settings.array), cost, scratch)


def _is_large_matrix(tracked: Tracked) -> bool:
    return tracked.recording.step.shape != FLAT and _product_size(tracked.weight) > _LARGEST_PRODUCT


@cache
def _cost_of_an_element(program: Program) -> int:
    return 1 + sum(bool(node.shape) and node.op in TRANSCENDENTAL for node in program.nodes)


def _product_size(matrix: Tensor) -> int:
    return matrix.numel() * min(len(matrix), matrix.numel() // len(matrix))

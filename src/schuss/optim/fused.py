"""CPU tensors: each rule as one pass over memory, on PyTorch's own threads."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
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
from schuss.rules.cutting import CARRIED, Cut, cut
from schuss.rules.program import Program
from schuss.rules.values import FLAT

_LAUNCH = launcher_of(torch._C.__file__)
_LARGEST_PRODUCT = 2**23  # multiplications; beyond this PyTorch's threaded products are faster
_LARGEST_STACK = 2**21  # elements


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
        alike = defaultdict(list)
        for at, tracked in enumerate(tensors):
            if _is_large_matrix(tracked):
                alike[_stack_key(tracked)].append(at)
        stacks = []
        for members in alike.values():
            most = max(1, _LARGEST_STACK // tensors[members[0]].weight.numel())
            stacks += [members[start : start + most] for start in range(0, len(members), most)]
        sizes = [sum(_working_bytes(tensors[at]) for at in members) for members in stacks]
        memory = torch.empty(max(sizes, default=0), dtype=torch.uint8, device="cpu")
        self.stacks = [(_Stack([tensors[at] for at in members], memory), members) for members in stacks]

    def __call__(self, gradients: Sequence[Tensor]) -> None:
        addresses = list(map(Tensor.data_ptr, gradients))
        for stack, members in self.stacks:
            stack.step([addresses[at] for at in members])
        if self.shared:
            self.shared.run([addresses[at] for at in self.whole] if self.stacks else addresses, _LAUNCH)


class _Stack:
    """Large matrices of one size, whose products are taken together."""

    def __init__(self, tensors: Sequence[Tracked], memory: Tensor) -> None:
        self.first, self.parts = tensors[0], _cut(tensors[0])
        memory = memory[: sum(map(_working_bytes, tensors))].view(getattr(torch, self.parts.products.precision))
        self.carried = memory.view(len(tensors), len(self.first.weight), -1)
        self.counters = {name: value for name, value in self.first.state.items() if not value.ndim}
        tensors = [
            replace(each, state=each.state | {CARRIED: its}) for each, its in zip(tensors, self.carried, strict=True)
        ]
        self.before, self.after = (
            _shared([_update(tracked, part) for tracked in tensors]) for part in (self.parts.before, self.parts.after)
        )

    def step(self, gradients: list[int]) -> None:
        self.before.run(gradients, _LAUNCH)
        first = self.carried[0]
        carried = self.carried if len(self.carried) > 1 else first  # a lone matrix's products copy less
        state, numbers = self.counters | {CARRIED: carried}, self.first.settings.numbers
        carried.copy_(replay.results(self.parts.products, numbers, first, None, state, stacked=True)[CARRIED])
        self.after.run(gradients, _LAUNCH)


def _stack_key(tracked: Tracked) -> Hashable:
    """Products that read a step count stay alone, since counts can differ."""
    products = _cut(tracked).products
    counted = any(node.op == "state" and not node.shape for node in products.nodes)
    return tracked if counted else (products, tracked.settings, len(tracked.weight), tracked.weight.numel())


def _cut(tracked: Tracked) -> Cut:
    parts = cut(tracked.recording.step)
    assert parts is not None
    return parts


def _working_bytes(tracked: Tracked) -> int:
    return tracked.weight.numel() * BYTES[tracked.recording.step.precision]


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

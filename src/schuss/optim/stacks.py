"""Large CPU matrices under a matrix rule: PyTorch's threaded products, between two fused passes."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from schuss.kernels.lanes import BYTES
from schuss.kernels.sharing import ABSENT
from schuss.optim import replay
from schuss.optim.fused import FusedStep, product_size
from schuss.optim.tensors import Tracked
from schuss.rules.cutting import CARRIED, Cut, cut
from schuss.rules.values import FLAT

_LARGEST_PRODUCT = 2**23  # multiplications; beyond this PyTorch's threaded products are faster
_LARGEST_STACK = 2**21  # elements


def is_large_matrix(tracked: Tracked) -> bool:
    return tracked.recording.step.shape != FLAT and product_size(tracked.weight) > _LARGEST_PRODUCT


def accepts(tracked: Tracked) -> bool:
    return is_large_matrix(tracked) and cut(tracked.recording.step) is not None


class StackedStep:
    """The stacks take turns, and share their working memory."""

    def __init__(self, tensors: Sequence[Tracked]) -> None:
        alike = defaultdict(list)
        for at, tracked in enumerate(tensors):
            alike[_stack_key(tracked)].append(at)
        stacks = []
        for members in alike.values():
            most = max(1, _LARGEST_STACK // tensors[members[0]].weight.numel())
            stacks += [members[start : start + most] for start in range(0, len(members), most)]
        size = max(sum(_working_bytes(tensors[at]) for at in members) for members in stacks)
        memory = torch.empty(size, dtype=torch.uint8, device="cpu")
        self.stacks = [(_Stack([tensors[at] for at in members], memory), members) for members in stacks]

    def __call__(self, addresses: np.ndarray) -> None:
        """Takes the address of each gradient, or `ABSENT`."""
        for stack, members in self.stacks:
            stack.step(addresses[members])


class _Stack:
    """Matrices of one size, whose products are taken together."""

    def __init__(self, tensors: Sequence[Tracked], memory: Tensor) -> None:
        self.first, self.parts = tensors[0], _cut(tensors[0])
        memory = memory[: sum(map(_working_bytes, tensors))].view(getattr(torch, self.parts.products.precision))
        self.carried = memory.view(len(tensors), len(self.first.weight), -1)
        self.counters = {name: value for name, value in self.first.state.items() if not value.ndim}
        tensors = [
            replace(each, state=each.state | {CARRIED: its}) for each, its in zip(tensors, self.carried, strict=True)
        ]
        self.before, self.after = (
            FusedStep(tensors, [part] * len(tensors)) for part in (self.parts.before, self.parts.after)
        )

    def step(self, addresses: np.ndarray) -> None:
        present = np.flatnonzero(addresses != ABSENT).tolist()
        if not present:
            return
        self.before(addresses)
        # A lone matrix's products copy less than a stack's.
        chosen = present[0] if len(present) == 1 else slice(None) if len(present) == len(addresses) else present
        state, numbers = self.counters | {CARRIED: self.carried[chosen]}, self.first.settings.numbers
        result = replay.results(self.parts.products, numbers, self.carried[0], None, state, stacked=True)[CARRIED]
        self.carried[chosen] = result.to(self.carried.dtype) if chosen is present else result
        self.after(addresses)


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

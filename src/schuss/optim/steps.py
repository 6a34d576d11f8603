"""Choose each tensor's backend, and hand it to the kernels of that backend."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch

from schuss.optim import compiled, fused, replay, stacks
from schuss.optim.tensors import Tracked, lies_flat
from schuss.rules.values import FLAT

Backend = Literal["fused", "compiled", "plain"]


def backend_for(tracked: Tracked, forced: Backend | None) -> Backend:
    if forced == "plain":
        return "plain"
    if compiled.is_available(tracked.weight.device):
        return "compiled" if tracked.recording.step.shape == FLAT and lies_flat(tracked.weight) else "plain"
    is_slow = stacks.is_large_matrix(tracked) and not stacks.accepts(tracked)
    return "fused" if fused.accepts(tracked) and not is_slow else "plain"


class KernelStep:
    """Updates all tensors but those whose backend is "plain"."""

    def __init__(self, tensors: Sequence[Tracked], backends: Sequence[Backend]) -> None:
        batches: dict[tuple[Any, torch.device], list[int]] = defaultdict(list)
        for at, (tracked, backend) in enumerate(zip(tensors, backends, strict=True)):
            if backend != "plain":
                on_cpu = stacks.StackedStep if stacks.accepts(tracked) else fused.FusedStep
                batches[on_cpu if backend == "fused" else compiled.CompiledStep, tracked.weight.device].append(at)
        self.steps = [
            (make([tensors[at] for at in members]), np.array(members) if len(members) < len(tensors) else None)
            for (make, _), members in batches.items()
        ]

    def __call__(self, addresses: np.ndarray) -> None:
        """Takes the address of each tensor's gradient, or `ABSENT`."""
        for step, members in self.steps:
            step(addresses if members is None else addresses[members])


def switch_to_evaluation(tensors: Sequence[Tracked], forced: Backend | None) -> None:
    """Overwrite the weights with those that their rule evaluates."""
    direct, programs = [], []
    for tracked in tensors:
        program = tracked.recording.evaluate
        assert program is not None
        if program.shape == FLAT and backend_for(tracked, forced) == "fused":
            direct.append(tracked)
            programs.append(program)
        else:
            replay.update(program, tracked.settings.numbers, tracked.weight, None, tracked.state)
    if direct:
        fused.FusedStep(direct, programs)(np.zeros(len(direct), np.int64))

"""How much work and memory a model's step takes, and whether its runs can be stacked."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from schuss.engines.pytorch.devices import CPU, reseed
from schuss.engines.pytorch.objective import Objective
from schuss.engines.pytorch.single import Single
from schuss.engines.pytorch.stack import Stack
from schuss.optim.routing import routes
from schuss.rules.catalogue import find

LARGE = 10_000_000
"""From so many weights, a step is so long that neither a stack nor a graph pays, and each trial of it is felt."""

_PASSES = 3  # the backward pass is about twice the forward one
_COPIES = 12  # of the weights: the gradient, a rule's state and temporaries, and two checkpoints
_LARGEST_STACK = 128
# On a core, a stack saves PyTorch's cost for each call. That matters only where there is little else to do.
_CPU_STACK, _CPU_STACK_WEIGHTS, _CPU_STACK_FLOPS = 64, 10_000, 4e6


@dataclass(frozen=True)
class Sizes:
    weights: int
    """Those that are trained."""
    frozen_bytes: int = 0
    flops_per_row: int = 0
    operations: int = 0
    bytes_per_row: int = 0
    """Written by the forward pass. Most of that is kept for the backward pass."""
    has_batch_norm: bool = False

    @property
    def is_large(self) -> bool:
        return self.weights + self.frozen_bytes // 4 >= LARGE

    def run_bytes(self, batch_size: int) -> int:
        return 4 * _COPIES * self.weights + self.frozen_bytes + 3 * self.bytes_per_row * batch_size

    def stack_size(self, batch_size: int, kind: str, memory: int = 0) -> int:
        """The most runs in a stack: as many as half of a GPU's memory holds."""
        if kind == "cuda" and not self.is_large:
            return max(1, min(_LARGEST_STACK, memory // 2 // self.run_bytes(batch_size)))
        small = self.weights <= _CPU_STACK_WEIGHTS and self.flops_per_row * batch_size <= _CPU_STACK_FLOPS
        return _CPU_STACK if small and kind == "cpu" else 1


def trained_shapes(model: nn.Module) -> Iterator[tuple[tuple[int, ...], bool, str]]:
    """Each trained tensor's shape, whether it is a hidden matrix, and its dtype. A stack counts as its matrices."""
    for weight, route in routes(model).items():
        if weight.requires_grad and weight.numel():
            is_stack, dtype = route == "stacked", str(weight.dtype.to_real()).removeprefix("torch.")
            shape = (*weight.shape[is_stack:], *[2] * weight.is_complex())
            yield from [(shape, bool(route), dtype)] * (len(weight) if is_stack else 1)


class _Counter(TorchDispatchMode):
    operations = flops = written = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        self.operations += 1
        if isinstance(result, Tensor) and result.layout == torch.strided and not getattr(function, "is_view", False):
            self.written += result.nbytes
        if count := flop_registry.get(function.overloadpacket):
            self.flops += count(*args, **(kwargs or {}), out_val=result)
        return result


@contextmanager
def measuring(objective: Objective, rows: int) -> Iterator[list[Sizes]]:
    """Count the forward pass in this block. The list gets its one item at the end."""
    counter, found = _Counter(), list[Sizes]()

    def recurrence(module: nn.Module, inputs: Any, _: Any) -> None:  # PyTorch has no formula for its fused LSTM
        x = inputs[0].data if isinstance(inputs[0], PackedSequence) else inputs[0]
        counter.flops += 2 * sum(p.numel() for p in module.parameters()) * x[..., 0].numel()

    with ExitStack() as hooks, counter:
        for module in objective.modules():
            if isinstance(module, nn.LSTM):
                hooks.enter_context(module.register_forward_hook(recurrence))
        yield found
    found.append(
        Sizes(
            sum(parameter.numel() for parameter in objective.trained().values()),
            sum(parameter.nbytes for parameter in objective.parameters() if not parameter.requires_grad),
            _PASSES * counter.flops // rows,
            _PASSES * counter.operations,
            counter.written // rows,
            objective.has_batch_norm,
        )
    )


def can_stack(build: Callable[[], Objective], batches: Sequence[Any], for_cpu: bool) -> bool:
    """Whether the runs of a stack follow a lone run for some steps: in their weights, buffers and validation loss.

    This is tried on the CPU, since a GPU draws other dropout masks under vmap.
    """
    lone, entry = build(), (find("momentum"), {"lr": 0.01})
    weights, spec = lone.trained().values(), lone.spec
    has_hooks = any(weight._backward_hooks or weight._post_accumulate_grad_hooks for weight in weights)
    if has_hooks or spec.accumulate > 1 or spec.autocast or any(weight.dtype != torch.float32 for weight in weights):
        return False
    start, ends = lone.checkpoint(), []
    try:
        with warnings.catch_warnings():
            # vmap then loops over the runs. A GPU has other kernels, for which it may not.
            warnings.filterwarnings("error" if for_cpu else "ignore", "There is a performance drop")
            for learner in (Single(lone, *entry), Stack(build(), [entry] * 2)):
                reseed(0, CPU)
                for batch in batches:
                    learner.step(batch, 1.0, True, False)
                with torch.no_grad(), learner.evaluation(()):
                    loss, end = learner.assess(batches[0]).loss.reshape(-1)[-1], learner.checkpoint(learner.size - 1)
                ends.append([loss, *(end[name].double() - start[name].double() for name in start)])
    except Exception:  # vmap refuses control flow on values, recurrent layers, and much else
        return False
    return all((a - b).norm() <= 1e-3 * a.norm() + 1e-6 for a, b in zip(*ends, strict=True))

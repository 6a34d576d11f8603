"""How much work and memory a model's step takes, and whether its runs can be stacked."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from schuss.engines.pytorch.devices import CPU, memory_of, reseed
from schuss.engines.pytorch.inspection import Workload
from schuss.engines.pytorch.objective import Objective
from schuss.engines.pytorch.stack import Stack
from schuss.rules.catalogue import find

_ROWS = 8
_COPIES = 12  # of the weights: the gradient, a rule's state and temporaries, and two checkpoints
_LARGEST_STACK = 128
# On a core, a stack saves PyTorch's cost for each call. That matters only where there is little else to do.
_CPU_STACK, _CPU_STACK_WEIGHTS, _CPU_STACK_FLOPS = 64, 10_000, 4e6


@dataclass(frozen=True)
class Sizes:
    weights: int
    """Those that are trained."""
    flops_per_row: int
    operations: int
    bytes_per_row: int
    """Kept for the backward pass."""
    has_batch_norm: bool
    name: str

    def run_bytes(self, batch_size: int) -> int:
        return 4 * _COPIES * self.weights + 3 * self.bytes_per_row * batch_size

    def stack_size(self, batch_size: int, device: torch.device) -> int:
        """The most runs in a stack: as many as half of a GPU's memory holds."""
        if device.type == "cuda":
            return max(1, min(_LARGEST_STACK, memory_of(device) // 2 // self.run_bytes(batch_size)))
        small = self.weights <= _CPU_STACK_WEIGHTS and self.flops_per_row * batch_size <= _CPU_STACK_FLOPS
        return _CPU_STACK if small and device == CPU else 1


class _Counter(TorchDispatchMode):
    operations = flops = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        self.operations += 1
        if count := flop_registry.get(function.overloadpacket):
            self.flops += count(*args, **(kwargs or {}), out_val=result)
        return result


def measure(workload: Workload) -> Sizes:
    """Count on the CPU, so that the figures do not depend on the device."""
    batch, counter, saved = workload.example(rows=_ROWS), _Counter(), []
    objective = Objective(replace(workload.recipe, accelerated=False), CPU, batch)
    weights = {tensor.data_ptr() for tensor in objective.parameters()}

    def recurrence(module: nn.Module, inputs: Any, _: Any) -> None:  # PyTorch has no formula for its fused LSTM
        x = inputs[0].data if isinstance(inputs[0], PackedSequence) else inputs[0]
        counter.flops += 6 * sum(p.numel() for p in module.parameters()) * x[..., 0].numel()

    def save(tensor: Tensor) -> Tensor:
        if not tensor.is_sparse and tensor.data_ptr() not in weights:
            saved.append(tensor.nbytes)
        return tensor

    for module in objective.modules():
        if isinstance(module, nn.LSTM):
            module.register_forward_hook(recurrence)
    with counter, torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor):
        objective(batch)[0].backward()
    return Sizes(
        sum(parameter.numel() for parameter in objective.trained().values()),
        counter.flops // _ROWS,
        counter.operations,
        sum(saved) // _ROWS,
        objective.has_batch_norm,
        type(objective.model).__name__,
    )


def can_stack(workload: Workload, device: torch.device) -> bool:
    """Whether a stack of two gives the model's own loss, without falling back on a loop over its runs."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")
            objective, batch = workload.build(0, device), workload.example(device)
            stack = Stack(objective, [(find("sgd"), {})] * 2)
            reseed(0, device)
            alone = objective(batch)[0]
            reseed(0, device)
            stacked = stack.step(batch, 1.0, True, False).loss
            with torch.no_grad(), stack.evaluation(()):
                stack.assess(batch)
    except Exception:  # vmap refuses control flow on values, recurrent layers, and much else
        return False
    single = all(parameter.dtype == torch.float32 for parameter in objective.trained().values())
    # A GPU draws other dropout masks under vmap, so only the CPU's losses can be compared.
    return single and (device != CPU or torch.allclose(stacked, alone, rtol=1e-4))

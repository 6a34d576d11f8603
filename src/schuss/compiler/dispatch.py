"""Choose each PyTorch tensor's back end, and join the back ends into one step."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from schuss.compiler.arrays.library import is_coarse, is_large, library_call
from schuss.compiler.arrays.pytorch import TensorStep, is_ordinary
from schuss.compiler.backend import Backend, Target
from schuss.compiler.llvm.jobs import launcher_of
from schuss.compiler.llvm.step import LLVMStep
from schuss.compiler.lowering import Lowered, branching, lower
from schuss.compiler.triton import step as triton
from schuss.errors import InputError
from schuss.kernels.lanes import IS_X86, has_matrix_unit
from schuss.rules.modifiers import CLIPPING

BackendName = Literal["fused", "compiled", "plain"]

_LAUNCH = launcher_of(torch._C.__file__)


def backend_for(target: Target, preferred: BackendName | None = None) -> BackendName:
    if preferred == "plain" or not is_readable(target):
        return "plain"
    return kernels_for(target.weight.device)


def kernels_for(device: torch.device) -> BackendName:
    return "compiled" if triton.is_available(device) else "fused" if device.type == "cpu" else "plain"


def step_of(targets: Sequence[Target], names: Sequence[BackendName]) -> Backend:
    """One step of a model, whose sums cover all the targets."""
    programs = {target.program for target in targets}
    own = {str([sorted(sums.keys() - {CLIPPING}) for sums in branching(each).sums[1:]]) for each in programs}
    if len(own - {"[]"}) > 1:
        raise InputError('a rule must take the same sums with axis="model", in the same order, for all kinds of weight')
    members = defaultdict(list)
    for at, (target, name) in enumerate(zip(targets, names, strict=True)):
        members[name, target.weight.device].append(at)
    parts = [(_BACKENDS[name]([targets[at] for at in places]), places) for (name, _), places in members.items()]
    return parts[0][0] if len(parts) == 1 else _Joint(targets, parts)


def evaluation_of(targets: Sequence[Target], preferred: BackendName | None = None) -> Backend:
    """Run evaluation programs. They are too rare to compile for a GPU, and do not tell which state lies there."""
    return step_of(targets, [backend_for(each, preferred if each.weight.is_cpu else "plain") for each in targets])


class _Joint(Backend):
    def __init__(self, targets: Sequence[Target], parts: list[tuple[Backend, list[int]]]) -> None:
        super().__init__(targets)
        self.parts = [(part, np.array(places)) for part, places in parts]

    def send(self, addresses: np.ndarray, gradients: Sequence[Any]) -> None:
        for part, places in self.parts:
            part.send(addresses[places], [gradients[at] for at in places] if isinstance(part, TensorStep) else ())

    def run(self, round: int) -> None:
        going = [part for part, _ in self.parts if round < len(part.completed)]
        for part in going:
            part.run(round)
        for number in self.completed[round]:
            adding = [part for part in going if number in part.completed[round]]
            if len(adding) > 1:
                total = sum(float(part.totals[number]) for part in adding)
                for part in adding:
                    part.totals[number] = total


def is_readable(target: Target) -> bool:
    """Whether the weight, and so its state, lies in memory as its program sees it."""
    weight, program = target.weight, target.program
    if not lies_flat(weight):
        return False
    if weight.is_contiguous() or (program.is_flat and target.count == 1):
        return True
    # A channels-last convolution is a matrix too, with its columns in another order.
    is_matrix = target.count == 1 and len(program.shape) == 2 and weight.stride(0) * len(weight) == weight.numel()
    others = (shape for shape in program.state.values() if shape != program.shape)
    return is_matrix and all(program.shape[1] not in shape for shape in others)


def lies_flat(tensor: Tensor) -> bool:
    """Whether a kernel can read it as a flat array."""
    return is_ordinary(tensor) and not tensor.is_neg() and is_dense(tensor) and has_memory(tensor)


def has_memory(tensor: Tensor) -> bool:
    """Of a dense tensor. Autograd's zeros have none, and a storage can be shrunk under its tensor."""
    end = tensor.storage_offset() * tensor.itemsize + tensor.nbytes
    return bool(tensor.data_ptr()) and tensor.untyped_storage().nbytes() >= end


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill one stretch of memory, in any order."""
    if tensor.is_contiguous():
        return True
    return tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True)).is_contiguous()


def _on_the_cpu(targets: Sequence[Target]) -> Backend:
    return LLVMStep(targets, torch.get_num_threads(), _LAUNCH, _lowered_for_the_cpu, library_call)


def _lowered_for_the_cpu(target: Target) -> Lowered:
    """Schuss's own products are the faster, since they use symmetry, unless a matrix unit takes large ones."""
    is_coarse_product = is_coarse(target)
    has_unit = has_matrix_unit() and (is_coarse_product or not IS_X86)
    if has_unit and "matmul" in target.program.ops and is_large(target):
        return lower(target.program, True, is_coarse_product)
    return lower(target.program, False, True) if is_coarse_product else lower(target.program)


_BACKENDS: dict[BackendName, Any] = {"fused": _on_the_cpu, "compiled": triton.TritonStep, "plain": TensorStep}

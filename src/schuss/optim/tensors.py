"""One parameter with its gradient, its state and its programs: checked, and made to fit each other."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from schuss.errors import InputError
from schuss.optim import replay
from schuss.optim.groups import GroupSettings
from schuss.rules import interpreter
from schuss.rules.program import Program
from schuss.rules.recording import Recording
from schuss.rules.values import FLAT, matrix_shape

_DTYPES = {
    dtype: str(dtype.to_real()).removeprefix("torch.")
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128)
}


@dataclass(frozen=True, eq=False)
class Tracked:
    """Complex tensors appear here as pairs of real numbers, as `torch.optim` treats them."""

    weight: Tensor
    state: dict[str, Tensor]
    """Scalars are float64 on the CPU. The rest has the weight's shape, device and layout."""
    recording: Recording
    settings: GroupSettings


def recording_for(parameter: Tensor, settings: GroupSettings) -> Recording:
    """Refuse a parameter that cannot be optimized, or return its programs."""
    rule = settings.rule
    is_matrix = rule.matrices and settings.has_matrices and parameter.ndim >= 2 and parameter.numel() > 0
    if parameter.layout != torch.strided:
        raise InputError(f"{rule.class_name} cannot optimize a sparse parameter; only its gradient may be sparse")
    if parameter.dtype not in _DTYPES:
        raise InputError(f"{rule.class_name} cannot optimize a parameter of dtype {parameter.dtype}")
    if is_matrix and parameter.is_complex():
        raise InputError(f"{rule.class_name} cannot take a complex matrix; put it in a group with use_muon=False")
    if parameter.is_conj():
        raise InputError(f"{rule.class_name} cannot optimize a conjugate view; make the parameter of `.resolve_conj()`")
    shape = matrix_shape(len(parameter), parameter.numel() // len(parameter)) if is_matrix else FLAT
    return settings.recording(shape, _DTYPES[parameter.dtype])


def track(parameter: Tensor, state: dict[str, Any], settings: GroupSettings) -> Tracked:
    """Start whatever state is missing, and move the rest to where the parameter now is."""
    recording, weight = recording_for(parameter, settings), as_real(parameter.detach())
    shapes = recording.step.state
    starts = {} if shapes.keys() <= state.keys() else _starts(recording.start, settings, weight)
    for name, shape in shapes.items():
        if not shape:
            value = state.get(name, starts.get(name))
            state[name] = value if _is_scalar_state(value) else scalar_state(value)
        elif name in state:
            state[name] = fitted(state[name], parameter, name)
        else:
            fresh = _empty_state(parameter)
            replay.assign(as_real(fresh), starts[name])
            state[name] = fresh
    return Tracked(weight, {name: as_real(state[name].detach()) for name in shapes}, recording, settings)


def _starts(program: Program, settings: GroupSettings, weight: Tensor) -> dict[str, Any]:
    constants = _constant_starts(program, tuple(settings.numbers.values()))
    return constants or replay.results(program, settings.numbers, weight)


@lru_cache(maxsize=256)
def _constant_starts(program: Program, numbers: tuple[float, ...]) -> dict[str, Any] | None:
    """Most state starts the same for all weights."""
    if any(node.op in ("weight", "length") for node in program.nodes):
        return None
    return interpreter.run(
        program, interpreter.leaves(program, dict(zip(program.numbers, numbers, strict=True)), None)
    )[1]


def scalar_state(value: Any) -> Tensor:
    return torch.scalar_tensor(float(value), dtype=torch.float64, device="cpu")


def _is_scalar_state(value: Any) -> bool:
    return type(value) is Tensor and value.dtype == torch.float64 and value.is_cpu and not value.ndim


def arranged(gradient: Tensor, weight: Tensor) -> Tensor:
    """Return a gradient as real, dense numbers, and in its weight's layout where a kernel could then read it."""
    gradient = as_real(gradient if gradient.layout == torch.strided else gradient.to_dense()).resolve_neg()
    if gradient.shape != weight.shape:
        raise InputError(f"a parameter of shape {tuple(weight.shape)} has a gradient of another shape")
    if same_layout(gradient, weight) or not (lies_flat(weight) and is_like(gradient, weight)):
        return gradient
    return torch.empty_like(weight).copy_(gradient.detach())


def is_ordinary(tensor: Tensor) -> bool:
    """Whether it is of no subclass that could compute in its own way, as DTensor does."""
    return type(tensor) in (Tensor, nn.Parameter)


def is_like(gradient: Tensor, weight: Tensor) -> bool:
    return is_ordinary(gradient) and gradient.dtype == weight.dtype and gradient.device == weight.device


def lies_flat(weight: Tensor) -> bool:
    """Whether a kernel can read it, and so its state, as a flat array."""
    return is_ordinary(weight) and not weight.is_neg() and is_dense(weight)


def fitted(value: Tensor, parameter: Tensor, name: str, copy: bool = False) -> Tensor:
    """Return state in the parameter's layout, on its device, and in at least single precision."""
    if value.shape != parameter.shape:
        raise InputError(
            f'the state "{name}" has the shape {tuple(value.shape)}, but its parameter has {tuple(parameter.shape)}'
        )
    placed = value.device == parameter.device and value.dtype == _state_dtype(parameter)
    if placed and not copy and (same_layout(value, parameter) or not is_dense(parameter)):
        return value
    return _empty_state(parameter).copy_(value)


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill one stretch of memory, in any order."""
    if tensor.is_contiguous():
        return True
    return tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True)).is_contiguous()


def same_layout(a: Tensor, b: Tensor) -> bool:
    """The stride of an axis of length one means nothing."""
    return a.stride() == b.stride() or all(
        n == 1 or i == j for n, i, j in zip(a.shape, a.stride(), b.stride(), strict=True)
    )


def _state_dtype(parameter: Tensor) -> torch.dtype:
    return torch.float32 if parameter.dtype.itemsize < 4 else parameter.dtype


def _empty_state(parameter: Tensor) -> Tensor:
    return torch.empty_like(parameter, dtype=_state_dtype(parameter), requires_grad=False)

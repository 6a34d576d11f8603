"""One parameter with its gradient, its state and its programs: checked, and made to fit each other."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from schuss.errors import InputError
from schuss.optim import replay
from schuss.optim.groups import GroupSettings
from schuss.rules.recording import Recording, record
from schuss.rules.values import FLAT, matrix_shape

_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128)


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
    shape = matrix_shape(len(parameter), parameter.numel() // len(parameter)) if is_matrix else FLAT
    return record(rule, settings.flags, shape, str(parameter.dtype.to_real()).removeprefix("torch."))


def track(parameter: Tensor, state: dict[str, Any], settings: GroupSettings) -> Tracked:
    """Start whatever state is missing, and move the rest to where the parameter now is."""
    recording, weight = recording_for(parameter, settings), as_real(parameter.detach())
    shapes = recording.step.state
    starts = replay.results(recording.start, settings.numbers, weight) if shapes.keys() - state.keys() else {}
    for name, shape in shapes.items():
        if name not in state and shape:
            fresh = _empty_state(parameter)
            replay.assign(as_real(fresh), starts[name])
            state[name] = fresh
        value: Any = state.get(name, starts.get(name))
        state[name] = (
            fitted(value, parameter, name) if shape else torch.as_tensor(value, dtype=torch.float64, device="cpu")
        )
    return Tracked(weight, {name: as_real(state[name].detach()) for name in shapes}, recording, settings)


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
    return torch.promote_types(parameter.dtype, torch.float32)


def _empty_state(parameter: Tensor) -> Tensor:
    return torch.empty_like(parameter, dtype=_state_dtype(parameter), requires_grad=False)

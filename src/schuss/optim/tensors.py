"""One parameter with its gradient, its state and its programs: checked, and made to fit each other."""

from dataclasses import replace
from functools import cache, lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from schuss.compiler.arrays.interpreter import NUMPY, leaves
from schuss.compiler.arrays.pytorch import TensorStep, is_ordinary, is_sharded, scalar_dtype
from schuss.compiler.backend import Target
from schuss.compiler.dispatch import lies_flat
from schuss.compiler.program import Program
from schuss.compiler.tracing import Trace, seen_as
from schuss.errors import InputError
from schuss.optim.groups import GroupSettings
from schuss.optim.routing import MARK
from schuss.rules.shapes import size_of

_DTYPES = {
    dtype: str(dtype.to_real()).removeprefix("torch.")
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128)
}
_CPU = torch.device("cpu")


class View(NamedTuple):
    """A parameter as its rule sees it. A complex number counts as two real ones, as in `torch.optim`."""

    trace: Trace
    lengths: dict[str, int]
    matrices: int
    """How many it stacks; 1 for any other parameter."""


def view_of(parameter: Tensor, settings: GroupSettings) -> View:
    """Refuse a parameter that cannot be optimized, or return its programs."""
    name, key = settings.rule.class_name, (parameter.shape, parameter.dtype)
    if parameter.layout != torch.strided:
        raise InputError(f"{name} cannot optimize a sparse parameter; only its gradient may be sparse")
    if parameter.is_conj():
        raise InputError(f"{name} cannot optimize a conjugate view; make the parameter of `.resolve_conj()`")
    if getattr(parameter, "_fsdp_flattened", False) and not _is_elementwise(settings):
        raise InputError(
            f"{name} needs sums over whole tensors with these settings, and FullyShardedDataParallel gives it flat "
            "slices; shard the model with fully_shard instead"
        )
    if key not in settings.views:
        if parameter.dtype not in _DTYPES:
            raise InputError(f"{name} cannot optimize a parameter of dtype {parameter.dtype}")
        is_stack = settings.rule.matrices and settings.route == "stacked" and parameter.ndim > 2
        sizes = seen_as(settings.rule, tuple(parameter.shape[is_stack:]), bool(settings.route and parameter.numel()))
        found = settings.trace(sizes, _DTYPES[parameter.dtype])
        if parameter.is_complex() and not found.step.is_flat:
            hint = f"; put it in a group with {MARK}=False" * settings.rule.matrices
            raise InputError(f"{name} cannot take a complex matrix, or a complex vector that it preconditions{hint}")
        sizes = (*sizes[:-1], 2 * prod(sizes[-1:])) if parameter.is_complex() else sizes
        settings.views[key] = View(found, found.lengths(sizes), len(parameter) if is_stack else 1)
    return settings.views[key]


def _is_elementwise(settings: GroupSettings) -> bool:
    return all(settings.trace(sizes, "float32").is_elementwise for sizes in ((2,), (3, 2)))


def track(parameter: Tensor, state: dict[str, Any], settings: GroupSettings) -> Target:
    """Start whatever state is missing, and move the rest to where the parameter now is."""
    view = view_of(parameter, settings)
    step, start = view.trace.step, view.trace.start
    missing = [name for name in step.state if state.get(name) is None]
    constants = (
        _constant_starts(start, tuple(view.lengths.items()), tuple(settings.numbers.values())) if missing else {}
    )
    own = {
        name: _empty(parameter, view, name) if name in missing else fitted(state[name], parameter, view, name)
        for name in step.state
    }
    arrays = {name: as_real(value.detach()) for name, value in own.items()}
    target = Target(step, view.lengths, settings.array, as_real(parameter.detach()), arrays, view.matrices)
    for name in constants.keys() & missing:
        arrays[name].fill_(constants[name])
    if computed := tuple(name for name in missing if name not in constants):
        TensorStep([replace(target, program=_only(start, computed))]).once()
    state.update(own)
    return target


@lru_cache(maxsize=256)
def _constant_starts(program: Program, lengths: Any, numbers: tuple[float, ...]) -> dict[str, float]:
    """Most state starts the same for all weights."""
    results = {name: at for name, at in program.results.items() if at in program.host}
    known = leaves(program, dict(lengths), dict(zip(program.numbers, numbers, strict=True)))
    return dict(zip(results, NUMPY.compute(program, dict(lengths), known, results.values()), strict=True))


@cache
def _only(program: Program, names: tuple[str, ...]) -> Program:
    return replace(program, results={name: program.results[name] for name in names})


def fitted(value: Any, parameter: Tensor, view: View, name: str, copy: bool = False) -> Tensor:
    """Return a piece of state as the back ends need it: see `_form`. Unless it is copied, it may be the same tensor."""
    shape, dtype, device = _form(parameter, view, name)
    value = torch.as_tensor(
        np.float64(value) if isinstance(value, float) else value, device=getattr(value, "device", _CPU)
    )
    if value.shape != shape and (view.trace.step.state[name] or value.numel() != 1):
        whose = "has" if shape == parameter.shape else f"of {tuple(parameter.shape)} needs"
        raise InputError(
            f'the state "{name}" has the shape {tuple(value.shape)}, but its parameter {whose} {tuple(shape)}'
        )
    if not copy and (value.shape, value.dtype, value.device) == (shape, dtype, device):
        if not _is_like_the_weights(view, name):
            fits = value.is_contiguous() and (lies_flat(value) or value.is_meta)
        else:
            fits = not lies_flat(parameter) or (lies_flat(value) and same_layout(value, parameter))
        if fits:
            return value
    value = value.full_tensor() if is_sharded(value) and not _is_like_the_weights(view, name) else value
    return _empty(parameter, view, name).copy_(value.detach() if value.shape == shape else value.detach().reshape(()))


def _form(parameter: Tensor, view: View, name: str) -> tuple[tuple[int, ...], torch.dtype, torch.device]:
    """Step counts and the like are float64 on the CPU. The rest is on the device, in at least single precision."""
    program, stack = view.trace.step, (view.matrices,) * (view.matrices > 1)
    if not (shape := program.state[name]):
        device = _CPU if name in program.counters else parameter.device
        return stack, scalar_dtype(device), device
    sizes = parameter.shape if shape == program.shape else (*stack, *(size_of([axis], view.lengths) for axis in shape))
    return sizes, torch.float32 if parameter.dtype.itemsize < 4 else parameter.dtype, parameter.device


def _is_like_the_weights(view: View, name: str) -> bool:
    return view.trace.step.state[name] == view.trace.step.shape


def _empty(parameter: Tensor, view: View, name: str) -> Tensor:
    shape, dtype, device = _form(parameter, view, name)
    if _is_like_the_weights(view, name):
        return torch.empty_like(parameter, dtype=dtype, requires_grad=False)
    return torch.empty(shape, dtype=dtype, device=device)


def arranged(gradient: Tensor, weight: Tensor) -> Tensor:
    """Return a gradient as real, dense numbers, and in its weight's layout where a kernel could then read it."""
    gradient = as_real(gradient if gradient.layout == torch.strided else gradient.to_dense()).detach()
    if gradient.shape != weight.shape:
        raise InputError(f"a parameter of shape {tuple(weight.shape)} has a gradient of another shape")
    if not (lies_flat(weight) and is_like(gradient, weight)) or (same_layout(gradient, weight) and lies_flat(gradient)):
        return gradient
    return torch.empty_like(weight).copy_(gradient)


def is_like(gradient: Tensor, weight: Tensor) -> bool:
    return is_ordinary(gradient) and gradient.dtype == weight.dtype and gradient.device == weight.device


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def same_layout(a: Tensor, b: Tensor) -> bool:
    """The stride of an axis of length one means nothing."""
    return a.stride() == b.stride() or all(
        n == 1 or i == j for n, i, j in zip(a.shape, a.stride(), b.stride(), strict=True)
    )

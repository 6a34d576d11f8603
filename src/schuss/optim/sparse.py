"""Sparse gradients at their own cost, for the rules under which a weight without a gradient stays as it is."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from schuss.optim import fused, replay
from schuss.optim.tensors import Tracked
from schuss.rules.catalogue import is_built_in

_RESTING = ("SGD", "Adagrad")  # without momentum and decay


def accepts(tracked: Tracked, gradient: Tensor) -> bool:
    weight, rule, numbers = tracked.weight, tracked.settings.rule, tracked.settings.numbers
    rests = is_built_in(rule) and rule.class_name in _RESTING and "momentum" not in numbers
    alike = (gradient.shape, gradient.dtype, gradient.device) == (weight.shape, weight.dtype, weight.device)
    names_rows = gradient.is_sparse and gradient.sparse_dim() > 0 and gradient._nnz() > 0
    return names_rows and alike and rests and not numbers["weight_decay"]


def update(tracked: Tracked, gradient: Tensor, is_fused: bool) -> None:
    """Take a step on a copy of the rows that the gradient names, and put them back."""
    gradient = gradient.detach().coalesce()
    rows, values = tuple(gradient.indices()), gradient.values().contiguous()
    state = {name: value[rows].contiguous() if value.ndim else value for name, value in tracked.state.items()}
    part = replace(tracked, weight=tracked.weight[rows].contiguous(), state=state)
    if is_fused:
        fused.FusedStep([part])(np.array([values.data_ptr()]))
    else:
        replay.update(part.recording.step, part.settings.numbers, part.weight, values, state)
    tracked.weight[rows] = part.weight
    for name, value in state.items():
        if value.ndim:
            tracked.state[name][rows] = value

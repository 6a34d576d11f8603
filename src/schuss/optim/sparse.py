"""Sparse gradients at their own cost, for the rules under which a weight without a gradient stays as it is."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from schuss.compiler.backend import Target
from schuss.compiler.dispatch import BackendName, step_of
from schuss.optim.groups import GroupSettings
from schuss.rules.catalogue import is_built_in
from schuss.rules.shapes import FLAT

_RESTING = ("SGD", "Adagrad")


def accepts(target: Target, settings: GroupSettings, gradient: Tensor) -> bool:
    weight, rule, numbers = target.weight, settings.rule, settings.numbers
    is_bare = target.program.is_elementwise and not any(map(numbers.get, ("weight_decay", "momentum")))
    rests = is_built_in(rule) and rule.class_name in _RESTING and is_bare and "average" not in target.state
    alike = (gradient.shape, gradient.dtype, gradient.device) == (weight.shape, weight.dtype, weight.device)
    return rests and alike and gradient.is_sparse and gradient.sparse_dim() > 0 and gradient._nnz() > 0


def update(target: Target, gradient: Tensor, backend: BackendName) -> None:
    """Take a step on a copy of the rows that the gradient names, and put them back."""
    gradient = gradient.detach().coalesce()
    rows, values = tuple(gradient.indices()), gradient.values().resolve_neg().contiguous()
    state = {name: value[rows].contiguous() if value.ndim else value for name, value in target.state.items()}
    part = replace(target, weight=target.weight[rows].contiguous(), state=state, lengths={FLAT[0]: values.numel()})
    step = step_of([part], [backend])
    step.send(np.array([values.data_ptr()]), [values])
    step.launch()
    target.weight[rows] = part.weight
    for name, value in state.items():
        if value.ndim:
            target.state[name][rows] = value

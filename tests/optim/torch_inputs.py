"""PyTorch's own test inputs, on the classes that share its names.

Importing them changes settings of PyTorch and Hypothesis, so `test_torch_inputs.py` runs this file in its own process.
"""

import copy
import re

import pytest
import torch
from optimizing import assert_same_moves, parameters, take_steps
from torch.testing._internal.common_optimizers import _get_optim_inputs_including_global_cliquey_kwargs, optim_db

import schuss
from schuss.rules.catalogue import CLASSES

SHARED = [info for info in optim_db if info.optim_cls.__name__ in CLASSES]
LIMITS_OF_TORCH = "as a Tensor is not|both floats or both Tensors|only supports 2D|complex"  # or refused at the step
shared = pytest.mark.parametrize("info", SHARED, ids=lambda info: info.optim_cls.__name__)


def test_every_class_that_shares_a_name_is_covered():
    assert {info.optim_cls.__name__ for info in SHARED} == {name for name in CLASSES if hasattr(torch.optim, name)}


@shared
def test_torch_s_inputs_give_its_numbers_groups_and_state(info):
    is_muon = info.optim_cls.__name__ == "Muon"
    shapes = [(5, 7), (9, 3)] if is_muon else [(5, 7), (7,), (3, 2, 2, 2)]
    inputs = _get_optim_inputs_including_global_cliquey_kwargs("cpu", torch.float64, info, skip=("differentiable",))
    assert inputs
    for each in inputs:
        classes, runs = (getattr(schuss.optim, info.optim_cls.__name__), info.optim_cls), []
        for cls in classes:
            weights = parameters(shapes, torch.float64)
            runs.append((weights, cls(weights, **copy.deepcopy(each.kwargs))))
            take_steps(*runs[-1], 8)
        (ours, optimizer), (theirs, original) = runs
        assert_same_moves(ours, theirs, parameters(shapes), 0.05 if is_muon else 1e-5)
        assert optimizer.param_groups[0].keys() >= original.param_groups[0].keys(), each.desc
        for own, its in zip(ours, theirs, strict=True):
            shapes_of = {key: value.shape for key, value in original.state[its].items() if value is not None}
            assert {key: optimizer.state[own][key].shape for key in shapes_of} == shapes_of, each.desc


@shared
def test_what_torch_refuses_is_refused_with_its_kind_of_error(info):
    cls = getattr(schuss.optim, info.optim_cls.__name__)
    for each in info.optim_error_inputs_func("cpu", torch.float32):
        given, kind = each.optimizer_error_input, each.error_type
        if re.search(LIMITS_OF_TORCH, each.error_regex):
            continue
        weights = parameters([(3, 3)]) if given.params is None else given.params
        with pytest.warns(kind) if issubclass(kind, Warning) else pytest.raises(kind):
            cls(weights, **given.kwargs)

"""PyTorch's own test inputs, and other things that `torch.optim` takes, on the classes that share its names."""

import copy
import io
import re

import pytest
import torch
import torch.distributed.checkpoint as dcp
from omegaconf import OmegaConf
from optimizing import assert_equal, assert_same_moves, build, parameters, snapshot, take_steps
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_optimizer_state_dict, set_optimizer_state_dict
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


def test_settings_from_a_configuration_library_work_and_load_from_a_file():
    config = OmegaConf.create({"betas": [0.8, 0.9], "lr": 0.01})
    for weights, optimizer in (
        build("adamw", **config),
        (w := parameters(), schuss.optim.AdamW([{"params": w, **config}])),
    ):
        assert_equal(take_steps(weights, optimizer, 3), take_steps(*build("adamw", betas=(0.8, 0.9), lr=0.01), 3))
        torch.save(optimizer.state_dict(), file := io.BytesIO())
        optimizer.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))


@pytest.mark.parametrize("name", ["adam", "adamw-ema"])
def test_plain_values_in_the_state_are_kept(name):
    weights, optimizer = build(name)
    take_steps(weights, optimizer, 1)
    optimizer.state["epochs"], optimizer.state[weights[0]]["note"] = 3, "first"
    with optimizer.evaluation(nn.Module()):
        optimizer.load_state_dict(optimizer.state_dict())
    assert_equal(take_steps(weights, optimizer, [1]), take_steps(*build(name), 2))
    assert (copy.deepcopy(optimizer).state["epochs"], optimizer.state[weights[0]]["note"]) == (3, "first")


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("flatten", [False, True])
def test_a_distributed_checkpoint_resumes(name, flatten, tmp_path):
    def make():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2))
        optimizer = schuss.optim.create(name, model, schedule=schuss.Schedule(6, 0.5, 0.5))
        return model, optimizer

    options, (model, optimizer), (other, resumed) = (
        StateDictOptions(flatten_optimizer_state_dict=flatten),
        make(),
        make(),
    )
    take_steps(list(model.parameters()), optimizer, 2)
    optimizer.zero_grad()
    dcp.save(get_optimizer_state_dict(model, optimizer, options=options), checkpoint_id=tmp_path)
    dcp.load(loaded := get_optimizer_state_dict(other, resumed, options=options), checkpoint_id=tmp_path)
    set_optimizer_state_dict(other, resumed, loaded, options=options)
    other.load_state_dict(model.state_dict())
    for each, its in ((model, optimizer), (other, resumed)):
        take_steps(list(each.parameters()), its, range(2, 5))
    assert_equal(snapshot(resumed), snapshot(optimizer))

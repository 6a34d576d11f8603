"""What `torch.optim` takes, Schuss's classes take."""

import copy
import io
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from omegaconf import OmegaConf
from optimizing import assert_equal, build, parameters, snapshot, take_steps
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_optimizer_state_dict, set_optimizer_state_dict

import schuss


def test_torch_s_own_inputs():
    line = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("torch_inputs.py")]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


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


def test_a_plain_value_does_not_make_an_average():
    weights, optimizer = build("adamw-ema")
    optimizer.state[weights[0]]["note"] = "frozen"
    take_steps(weights[1:], optimizer, 1)
    with optimizer.evaluation(nn.Module()):
        assert_equal(weights[0], parameters()[0])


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

"""Ways in which saving, loading and copying have lost optimizers' state."""

import copy
import io
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from optimizing import assert_equal, assert_same_moves, build, parameters, snapshot, take_steps

from schuss.rules.catalogue import CATALOGUE

FORMAT_1 = torch.load(Path(__file__).parents[1] / "fixtures" / "checkpoints-1.pt")


def through_a_file(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True, map_location="cpu")


def resumed(name, weights, checkpoint, **options):
    fresh, optimizer = build(name, dtype=weights[0].dtype, **options)
    for weight, saved in zip(fresh, weights, strict=True):
        weight.data.copy_(saved)
    optimizer.load_state_dict(checkpoint)
    return fresh, optimizer


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("saved_at", [0, 7])
def test_a_resumed_run_equals_an_undisturbed_one(name, saved_at, dtype):
    weights, optimizer = build(name, dtype=dtype)
    take_steps(weights, optimizer, saved_at)
    again = resumed(name, weights, through_a_file(optimizer.state_dict()))
    assert_equal(snapshot(again[1]), snapshot(optimizer))  # this also compares the dtypes
    assert_equal(take_steps(*again, range(saved_at, 14)), take_steps(*build(name, dtype=dtype), 14))


def test_loading_shares_no_memory_with_the_source(name):
    weights, optimizer = build(name)
    take_steps(weights, optimizer, 2)
    before = snapshot(optimizer)
    take_steps(*resumed(name, weights, optimizer.state_dict()), 2)
    assert_equal(snapshot(optimizer), before)


def test_a_checkpoint_goes_on_with_another_backend(name):
    weights, optimizer = build(name, dtype=torch.float64, backend="plain")
    take_steps(weights, optimizer, 4)
    again = resumed(name, weights, through_a_file(optimizer.state_dict()), backend="fused")
    assert_same_moves(take_steps(*again, 4), take_steps(weights, optimizer, 4), parameters(), 1e-9)


def test_an_older_checkpoint_replaces_the_state_in_use(name):
    weights, optimizer = build(name)
    take_steps(weights, optimizer, 2)
    older = through_a_file(optimizer.state_dict())
    take_steps(weights, optimizer, 3)
    fresh = resumed(name, weights, older)
    optimizer.load_state_dict(older)
    assert_equal(take_steps(weights, optimizer, 2), take_steps(*fresh, 2))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_a_copy_goes_its_own_way(name, duplicate):
    original = build(name)
    take_steps(*original, 3)
    before, copied = snapshot(original[1]), duplicate(original)
    take_steps(*copied, 3)
    assert_equal(snapshot(original[1]), before)
    assert_equal(take_steps(*original, 3), copied[0])


@pytest.mark.parametrize("name", FORMAT_1)
def test_a_checkpoint_of_format_1_goes_on_as_it_did(name):
    """The file holds, for each optimizer, bfloat16 weights and a checkpoint after 3 steps, and the weights after 6."""
    before, checkpoint, after = FORMAT_1[name]
    weights, optimizer = resumed(name, before, checkpoint, shapes=[(3, 2), (2,)])
    assert_same_moves(take_steps(weights, optimizer, range(3, 6)), after, before, 0.05)


RESUME = """
import sys, torch, schuss
runs = torch.load(sys.argv[1], weights_only=True)
for name, (weights, gradients, checkpoint) in runs.items():
    optimizer = schuss.optim.create(name, weights)
    optimizer.load_state_dict(checkpoint)
    for weight, gradient in zip(weights, gradients):
        weight.grad = gradient
    optimizer.step()
torch.save({name: run[0] for name, run in runs.items()}, sys.argv[1])
"""


@pytest.mark.slow
def test_every_optimizer_resumes_in_a_new_process(tmp_path):
    runs = {name: build(name) for name in CATALOGUE}
    saved = {name: (take_steps(w, o, 3), [each.grad for each in w], o.state_dict()) for name, (w, o) in runs.items()}
    torch.save(saved, tmp_path / "runs.pt")
    subprocess.run([sys.executable, "-c", RESUME, tmp_path / "runs.pt"], check=True)
    assert_equal(torch.load(tmp_path / "runs.pt"), {name: take_steps(*run, [2]) for name, run in runs.items()})

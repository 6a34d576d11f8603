"""A plan that is kept from step to step, against optimizers that plan anew."""

import random

import pytest
import torch
from gpus import kernels_device
from optimizing import assert_equal, assert_same_moves, build, give_gradients, parameters, snapshot, take_steps
from torch import nn

import schuss
from schuss.optim import base, surveys

SHAPES = [(4, 4), (1, 6), (), (1,), (9,), (3, 5)]


@pytest.fixture(params=["compiled", "python"])
def survey(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(surveys, "_INTERFACE", None)


def swap(weight, state):
    weight.grad = None
    torch.utils.swap_tensors(weight, nn.Parameter(weight.detach() * 0.5))


def move_state(weight, state):
    for value in state.values():
        value.data = value.data.clone()


EDITS = [
    swap,
    move_state,
    lambda weight, state: state.clear(),
    lambda weight, state: weight.share_memory_(),
    lambda weight, state: setattr(weight, "data", weight.data + 1),
    lambda weight, state: setattr(weight, "data", weight.data.T if weight.shape == (4, 4) else weight.data),
]
GRADIENTS = [
    lambda g: g,
    lambda g: None,
    lambda g: None,
    lambda g: g.to_sparse() if g.ndim else g,
    lambda g: g.t().contiguous().t(),
    lambda g: torch.complex(g, -g).conj().imag,
]


@pytest.mark.parametrize("name", ["adamw", "sgd", "muon", "schedule-free"])
def test_any_course_of_edits_and_gradients(name, survey):
    def run(seed, plain):
        draw, (weights, optimizer) = random.Random(seed), build(name, SHAPES, torch.float64, "plain" if plain else None)
        for step in range(40):
            if draw.random() < 0.2:
                weight = draw.choice(weights)
                draw.choice(EDITS)(weight, optimizer.state.get(weight, {}))
            give_gradients(weights, step)
            for weight in weights:
                gradient = draw.choice(GRADIENTS)(weight.grad)
                weight.grad = gradient if gradient is None or not plain else weight.grad
            if plain:
                optimizer._plan = None
            optimizer.step()
        return snapshot(optimizer)

    for seed in range(5):
        torch.testing.assert_close(run(seed, False), run(seed, True), rtol=1e-9, atol=1e-12)


def move_to_the_next_group(optimizer, weights):
    optimizer.param_groups[1]["params"].insert(0, optimizer.param_groups[0]["params"].pop())


def swap_two_moments(optimizer, weights):
    state = optimizer.state[weights[0]]
    moments = state.pop("exp_avg_sq"), state.pop("max_exp_avg_sq")
    state["max_exp_avg_sq"], state["exp_avg_sq"] = moments  # the same tensors, in the same order


@pytest.mark.parametrize(
    "edit",
    [
        move_to_the_next_group,
        swap_two_moments,
        lambda optimizer, weights: optimizer.param_groups[1]["params"].append(
            optimizer.param_groups[0]["params"].pop()
        ),
        lambda optimizer, weights: optimizer.param_groups.reverse(),
        lambda optimizer, weights: optimizer.param_groups.pop(),
        lambda optimizer, weights: optimizer.param_groups[0].update(params=weights[:1]),
        lambda optimizer, weights: optimizer.param_groups.__setitem__(0, optimizer.param_groups[0] | {"lr": 0.5}),
        lambda optimizer, weights: optimizer.state.pop(weights[1]),
        lambda optimizer, weights: optimizer.state.update(epochs=3),
    ],
)
def test_edits_of_the_groups_and_the_state_give_torch_s_numbers(edit, survey):
    def run(library):
        weights = parameters([(3,)] * 3, torch.float64)
        groups = [{"params": weights[:2], "lr": 0.01}, {"params": weights[2:], "lr": 0.1}]
        optimizer = library.Adam(groups, betas=(0.9, 0.5), amsgrad=True)
        take_steps(weights, optimizer, 4)
        edit(optimizer, weights)
        return take_steps(weights, optimizer, range(4, 7))

    assert_same_moves(run(schuss.optim), run(torch.optim), parameters([(3,)] * 3), 1e-10)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("shape", [(50,), (1,), (4, 5)])
@pytest.mark.parametrize(
    "odd",
    [
        lambda g: torch.autograd.grad(torch.sgn(g.requires_grad_()).sum(), g)[0],  # zeros without memory
        lambda g: torch.complex(g, g).conj().imag.as_strided(g.shape, g.stride()),  # negated, with the usual strides
        lambda g: g.flatten()[0].expand(g.shape),
    ],
)
def test_a_gradient_whose_memory_is_not_its_values(odd, shape, first, survey):
    def run(plain):
        weights, optimizer = build("adam", [shape])
        take_steps(weights, optimizer, first)
        gradient = odd(parameters([shape])[0].detach() + 3)
        weights[0].grad = torch.zeros(shape).copy_(gradient.to_dense()) if plain else gradient
        optimizer.step()
        return snapshot(optimizer)

    assert_equal(run(False), run(True))


def test_state_or_a_weight_without_memory_is_not_read(survey):
    weights, optimizer = build("adam", [(50,)])
    take_steps(weights, optimizer, 1)
    optimizer.state[weights[0]]["exp_avg"] = torch.autograd.grad(torch.sgn(weights[0]).sum(), weights)[0]
    take_steps(weights, optimizer, 1)
    assert_equal(optimizer.state[weights[0]]["exp_avg"], weights[0].grad * (1 - 0.9))
    weights[0].untyped_storage().resize_(0)
    with pytest.raises(schuss.InputError, match="has no memory"):
        optimizer.step()


def test_gradients_that_come_and_go_need_no_new_plan(survey, monkeypatch):
    weights, optimizer = build("adam")
    for weight in weights:
        optimizer.zero_grad()
        take_steps([weight], optimizer, 1)
    monkeypatch.setattr(base, "Plan", None)
    for chosen in ([0, 2], [1], [], [0, 1, 2]):
        optimizer.zero_grad()
        versions = [weight._version for weight in weights]
        take_steps([weights[at] for at in chosen], optimizer, 1)
        assert [at for at, weight in enumerate(weights) if weight._version > versions[at]] == chosen
        assert [at for at, weight in enumerate(weights) if optimizer.backends.get(weight) == "fused"] == chosen
    assert [optimizer.state[weight]["step"] for weight in weights] == [3, 3, 3]


def test_the_gpu_s_kernels_skip_the_right_tensors_of_several_dtypes():
    def run(device):
        weights = [torch.ones(3, dtype=dtype, device=device) for dtype in (torch.float64, torch.float32) * 2]
        optimizer = schuss.optim.Adam(weights, lr=0.1)
        for step, absent in enumerate([None, 1, 1, 2, None]):
            optimizer.zero_grad()
            take_steps([weight for at, weight in enumerate(weights) if at != absent], optimizer, [step])
        return set(optimizer.backends.values()), snapshot(optimizer)

    _, expected = run("cpu")
    with kernels_device() as device:
        backends, found = run(device)
    assert backends == {"compiled"}
    torch.testing.assert_close(found, expected, check_device=False, rtol=1e-5, atol=1e-6)


def test_large_matrices_of_one_stack_may_lack_gradients():
    shapes, absences = [(210, 200)] * 3, [(), (0,), (0, 1), (0, 1, 2), ()]

    def run(backend):
        weights, optimizer = build("muon", shapes, torch.float64, backend)
        for step, absent in enumerate(absences):
            optimizer.zero_grad()
            take_steps([weight for at, weight in enumerate(weights) if at not in absent], optimizer, [step])
        return weights

    assert_same_moves(run("fused"), run("plain"), parameters(shapes), 1e-9)


def test_a_parameter_that_was_empty_is_updated_once_it_has_elements():
    weight = nn.Parameter(torch.ones(0))
    optimizer = schuss.optim.SGD([weight], lr=0.5)
    for size in (0, 2):
        weight.data = torch.ones(size)
        weight.grad = torch.ones(size)
        optimizer.step()
    assert weight.tolist() == [0.5, 0.5]


def test_a_gradient_of_another_shape_is_refused_before_any_weight_changes(survey):
    weights, optimizer = build("adam")
    before = [weight.detach().clone() for weight in take_steps(weights, optimizer, 2)]
    weights[1].grad.data = weights[1].grad.data[:3]
    with pytest.raises(schuss.InputError, match="another shape"):
        optimizer.step()
    assert_equal([weight.detach() for weight in weights], before)


def test_a_conjugate_view_is_refused():
    weight = nn.Parameter(torch.ones(2, dtype=torch.complex64).conj())
    weight.grad = torch.ones_like(weight)
    with pytest.raises(schuss.InputError, match="conjugate"):
        schuss.optim.Adam([weight]).step()

"""Test functions, sigmoid networks, target losses and schedules, against PyTorch and plain Python."""

import numpy as np
import pytest
import torch
from torch import nn

from schuss.data.surfaces import ROSENBROCK
from schuss.engines import compiled
from schuss.engines.compiled.descent import descend, replay
from schuss.engines.networks import Dense
from schuss.engines.training import Training
from schuss.rules.catalogue import find
from schuss.tasks import xor
from schuss.tasks.schedules import InverseRoot

STARTS = np.array([ROSENBROCK.start_for(seed) for seed in range(37)])


def rosenbrock(w):
    return (1 - w[0]) ** 2 + 100 * (w[1] - w[0] ** 2) ** 2


def test_a_descent_follows_pytorch_into_the_box_and_down_to_the_target():
    w = torch.tensor([1.9, 2.8], dtype=torch.float64, requires_grad=True)
    optimizer, path = torch.optim.SGD([w], lr=0.002, momentum=0.9), [w.tolist()]
    while (value := rosenbrock(w)) >= 1e-3:
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        w.data.clamp_(torch.tensor([-2, -1]), torch.tensor([2, 3]))
        path.append(w.tolist())
    found = descend(ROSENBROCK, np.array(path[:1]), find("momentum"), {"lr": 0.002}, 5000, traced=True)
    assert 3.0 in np.array(path)[:, 1]
    assert found.steps.tolist() == [len(path) - 1]
    np.testing.assert_allclose(found.path, path, atol=1e-7)


@pytest.mark.parametrize("name", ["lada-adam", "schedule-free"])
def test_starts_that_go_together_end_as_they_would_alone(name):
    def ends(starts):
        found = descend(ROSENBROCK, starts, find(name), {"lr": 0.3}, 2000)
        return list(zip(found.steps, found.values, strict=True))

    together = ends(STARTS)
    assert len({steps for steps, _ in together}) > 10
    assert together == [ends(start[None])[0] for start in STARTS]


def test_an_averaging_rule_is_judged_at_its_average():
    plain, averaged = (
        descend(ROSENBROCK, STARTS[:1], find(name), {"lr": 0.01}, 50, traced=True) for name in ("adamw", "adamw-ema")
    )
    assert averaged.values[0] == pytest.approx(rosenbrock(averaged.path[-1]))
    assert np.ptp(averaged.path[:, 0]) < 0.9 * np.ptp(plain.path[:, 0])


def test_the_box_does_not_hide_a_step_that_is_not_a_number():
    flat_in_y = np.array([[0.5, 0.25]])
    found = descend(ROSENBROCK, flat_in_y, find("adagrad"), {"eps": 0.0}, 100)
    assert found.steps.tolist() == [1]
    assert np.isnan(found.values[0])


def test_replayed_updates_are_pytorch_s():
    gradients, w = np.random.default_rng(0).normal(size=(9, 3)), torch.zeros(3, dtype=torch.float64)
    optimizer = torch.optim.Adam([w])
    for w.grad in torch.tensor(gradients):
        optimizer.step()
    np.testing.assert_allclose(replay(find("adam"), {}, gradients).sum(axis=0), w, rtol=1e-9)


def losses_of(model, layers, optimizer, steps, schedule=lambda step: 1.0):
    tensors = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
    for tensor, array in zip(tensors, (array for layer in layers for array in layer), strict=True):
        tensor.copy_(torch.tensor(array))
    scheduler, losses = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(torch.tensor(xor.CASES.train.x))[:, 0], torch.tensor(xor.CASES.train.y))
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
    return np.array(losses)


@pytest.mark.parametrize(("batch_norm", "steps"), [(False, 1000), (True, 200)])
def test_a_sigmoid_network_follows_autograd_and_stops_at_its_target(batch_norm, steps):
    # The thesis's small weights start on a plateau, and when a run leaves that depends on rounding.
    layers = [(15 * matrix, *rest) for matrix, *rest in xor.Xor(5, batch_norm).initial_weights(3)]
    settings = {"lr": 0.9, "momentum": 0.9}
    model = nn.Sequential(
        nn.Linear(2, 5), nn.Sigmoid(), *[nn.BatchNorm1d(5)] * batch_norm, nn.Linear(5, 1), nn.Sigmoid()
    )
    expected = losses_of(model, layers, torch.optim.SGD(model.parameters(), **settings), steps)
    training = Training(steps, 4, patience=steps)
    trained = compiled.train(xor.CASES, layers, find("momentum"), settings, training, 0, sigmoid=True, target_loss=1e-3)
    assert trained.steps == np.flatnonzero(expected < 1e-3)[0] + 1
    np.testing.assert_allclose(trained.training_losses, expected[: trained.steps], rtol=1e-3)


def test_a_schedule_is_pytorch_s():
    layers, model = Dense((6,)).initial_weights(2, 1, 0), nn.Sequential(nn.Linear(2, 6), nn.ReLU(), nn.Linear(6, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    expected = losses_of(model, layers, optimizer, 20, lambda step: 1 / np.sqrt(step // 3 + 1))
    training = Training(20, 4, patience=20)
    trained = compiled.train(xor.CASES, layers, find("adam"), {"lr": 0.05}, training, 0, schedule=InverseRoot(3))
    np.testing.assert_allclose(trained.training_losses, expected, rtol=1e-4)

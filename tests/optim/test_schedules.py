"""Schedulers and gradient scaling."""

import pytest
import torch
from optimizing import assert_equal, assert_same_moves, build, give_gradients, parameters, snapshot, take_steps
from torch.optim import lr_scheduler

from schuss.rules.catalogue import find


def scheduled(weights, optimizer, scheduler, steps, before_step=lambda: None):
    for step in range(steps):
        before_step()
        take_steps(weights, optimizer, [step])
        scheduler.step()
    return weights


def test_the_kernel_uses_what_one_cycle_sets(name):
    cycles = bool({"momentum", "betas"} & find(name).settings.keys())

    def run(fresh_plans):
        weights, optimizer = build(name, dtype=torch.float64)
        scheduler = lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=11, cycle_momentum=cycles)
        reload = (lambda: optimizer.load_state_dict(optimizer.state_dict())) if fresh_plans else (lambda: None)
        return scheduled(weights, optimizer, scheduler, 10, reload), optimizer.param_groups[0]

    (weights, group), (expected, _) = run(False), run(True)
    assert_equal(weights, expected)
    if "betas" in group:
        assert group["betas"][0] == group["max_momentum"]
        assert group["betas"][1:] == find(name).defaults["betas"][1:]


@pytest.mark.parametrize("class_name", ["SGD", "RMSprop", "Adam"])
def test_one_cycle_gives_torch_s_numbers(class_name):
    ours, weights = build(class_name.lower(), dtype=torch.float64), parameters(dtype=torch.float64)
    theirs = weights, getattr(torch.optim, class_name)(weights, **({} if class_name == "Adam" else {"momentum": 0.1}))
    ends = [scheduled(*pair, lr_scheduler.OneCycleLR(pair[1], 0.1, total_steps=11), 10) for pair in (ours, theirs)]
    assert_same_moves(*ends, parameters(), 1e-10)


def test_a_tensor_rate_follows_its_schedule_and_is_never_written(name):
    def run(lr):
        weights, optimizer = build(name, dtype=torch.float64, lr=lr)
        parts = [lr_scheduler.LinearLR(optimizer, 0.1, total_iters=3), lr_scheduler.CosineAnnealingLR(optimizer, 7)]
        return scheduled(weights, optimizer, lr_scheduler.SequentialLR(optimizer, parts, [3]), 10)

    assert_same_moves(run(torch.tensor(0.01, dtype=torch.float64)), run(0.01), parameters(), 1e-9)
    rate = torch.tensor(0.5)
    weights, optimizer = build(name, lr=rate)
    take_steps(weights, optimizer, 2)
    assert (rate.item(), rate._version) == (0.5, 0)


def test_a_first_step_at_rate_zero_moves_nothing(name):
    weights, optimizer = build(name, lr=0.0)
    assert_equal(take_steps(weights, optimizer, 1), parameters())
    optimizer.param_groups[0]["lr"] = 0.01
    take_steps(weights, optimizer, 2)
    assert all(w.isfinite().all() and not w.equal(start) for w, start in zip(weights, parameters(), strict=True))


def test_a_scheduler_may_round_the_rate_below_zero():
    weights, optimizer = build("adam")
    optimizer.param_groups[0]["lr"] = -1e-20
    torch.testing.assert_close(take_steps(weights, optimizer, 1), parameters(), rtol=0, atol=2e-20)


def test_grad_scaler_skips_overflows_and_says_so(name):
    (weights, optimizer), scaler = build(name), torch.amp.GradScaler("cpu", init_scale=4.0)
    scaler.scale(torch.zeros(()))
    for step in range(6):
        give_gradients(weights, step)
        for weight in weights:
            weight.grad *= scaler.get_scale()
        before, overflows = snapshot(optimizer), step in (0, 3)
        weights[1].grad[0] += torch.inf if overflows else 0
        called = []
        with optimizer.register_step_post_hook(lambda *_, called=called: called.append(True)):
            scaler.step(optimizer)
        scaler.update()
        assert called == [True] * (not overflows)  # this is how Accelerate learns of a skipped step
        if overflows:
            assert_equal(snapshot(optimizer), before)
    assert_equal(weights, take_steps(*build(name), [1, 2, 4, 5]))


def test_changing_numbers_compiles_nothing(name, monkeypatch):
    weights, optimizer = build(name, weight_decay=0.0)
    take_steps(weights, optimizer, 1)
    monkeypatch.setattr("schuss.optim.base.Plan", None)  # only a new plan could ask for another kernel
    group, before = optimizer.param_groups[0], snapshot(optimizer)
    for step in range(1, 50):
        group.update(lr=0.001 * step, weight_decay=0.01 * (step % 3))
        if "betas" in group:
            group["betas"] = (0.5 + step / 200, *group["betas"][1:])
        take_steps(weights, optimizer, [step])
    assert not weights[0].equal(before[0][0])

"""Clipping, cautious updates, averaging and the schedule, around every rule."""

import copy
import io
import warnings
from contextlib import nullcontext

import pytest
import torch
from gpus import kernels_device
from optimizing import (
    assert_equal,
    assert_same_moves,
    build,
    give_gradients,
    parameters,
    snapshot,
    take_steps,
)
from torch.optim import lr_scheduler

import schuss
from schuss import ops
from schuss.rules.catalogue import find

DOUBLE = torch.float64
SCHEDULE = schuss.Schedule(steps=10, warmup=0.2, decay=0.5)
SHARES = [0.5, 1, 1, 1, 1, 1, 0.8, 0.6, 0.4, 0.2]


def test_clipping_and_a_schedule_equal_clip_grad_norm_and_a_scheduler(name):
    ours = build(name, dtype=DOUBLE, backend="plain", clip=3.0, schedule=SCHEDULE)
    weights, optimizer = build(name, dtype=DOUBLE)
    scheduler = lr_scheduler.LambdaLR(optimizer, [*SHARES, 0].__getitem__)
    for step in range(10):
        assert ours[1].param_groups[0]["lr"] == pytest.approx(optimizer.param_groups[0]["lr"])
        for each in (ours[0], weights):
            give_gradients(each, step)
            for weight in each:
                weight.grad /= 1 + 9 * (step % 3 == 1)  # so that some steps are not clipped
        torch.nn.utils.clip_grad_norm_(weights, 3.0)
        for each in (ours[1], optimizer, scheduler):
            each.step()
    assert ours[1].param_groups[0]["lr"] == 0
    assert_same_moves(ours[0], weights, parameters(), 1e-7)


@pytest.mark.parametrize("device", [lambda: nullcontext("cpu"), kernels_device], ids=["fused", "compiled"])
def test_the_norm_covers_all_clipped_groups_dtypes_and_back_ends_and_no_absent_gradient(device):
    def run(library, device):
        weights = [w.detach().to(device) for w in parameters([(300, 300), (7,), (4, 6), (5,), (3,)], DOUBLE)]
        weights[1], weights[2] = weights[1].float(), torch.zeros(4, 12, dtype=DOUBLE, device=device)[:, ::2]
        own = {"clip": 0.5} if library is schuss.optim else {}
        groups = [{"params": weights[:2], **own}, {"params": weights[2:4], "lr": 0.5, **own}, {"params": weights[4:]}]
        optimizer = library.SGD(groups, lr=0.1, momentum=0.5)
        for step in range(3):
            optimizer.zero_grad()
            give_gradients(weights[step == 1 :], step)
            if not own:
                torch.nn.utils.clip_grad_norm_(weights[:4], 0.5)
            optimizer.step()
        return [weight.cpu() for weight in weights]

    with device() as own, pytest.warns(UserWarning, match=r"slower tensor code for a parameter of shape \(4, 6\)"):
        found = run(schuss.optim, own)
    torch.testing.assert_close(found, run(torch.optim, "cpu"), rtol=1e-6, atol=1e-7)


def test_a_cautious_step_is_the_usual_one_where_it_agrees_with_the_gradient_and_rescaled(name):
    weights, optimizer = build(name, dtype=DOUBLE, backend="plain", weight_decay=0)
    take_steps(weights, optimizer, 3)
    before, (others, cautious) = copy.deepcopy(weights), copy.deepcopy((weights, optimizer))
    for group in cautious.param_groups:
        group["cautious"] = True
    cautious.backend = "plain"
    take_steps(weights, optimizer, [3])
    agree = [(old - new) * new.grad > 0 for old, new in zip(before, weights, strict=True)]
    expected = [
        o + (n - o) * a / a.double().mean().clamp(min=1e-3) for o, n, a in zip(before, weights, agree, strict=True)
    ]
    assert_same_moves(take_steps(others, cautious, [3]), expected, before, 1e-6)


def test_cautious_adamw_masks_torch_s_step_and_not_the_decay():
    ours, theirs = build("adamw", dtype=DOUBLE, cautious=True, weight_decay=0.5), parameters(dtype=DOUBLE)
    moves = [torch.zeros_like(weight) for weight in theirs]
    adam = torch.optim.Adam(moves)
    for step in range(8):
        for weight, move in zip(theirs, take_steps([each.zero_() for each in moves], adam, [step]), strict=True):
            mask = (move * move.grad < 0).double()
            weight.data.mul_(1 - 0.5e-3).add_(move * mask / mask.mean().clamp(min=1e-3))
    assert_same_moves(take_steps(*ours, 8), theirs, parameters(), 1e-10)


def test_caution_sees_a_step_that_is_too_small_to_change_a_weight_at_once():
    weight = torch.full((4,), 1e4, dtype=torch.float32)
    weight[0], weight.grad = 0.0, torch.ones(4)
    schuss.optim.SGD([weight], lr=1e-6, cautious=True).step()
    assert weight[0] == pytest.approx(-1e-6)  # not four times that


@pytest.mark.parametrize("name", ["sgd", "muon", "lion"])
def test_any_rule_evaluates_the_average_of_its_weights(name):
    (weights, optimizer), seen = build(name, dtype=DOUBLE, ema_decay=0.5), []
    for step in range(4):
        seen.append(copy.deepcopy(take_steps(weights, optimizer, [step])))
    assert_equal(weights, take_steps(*build(name, dtype=DOUBLE), 4))
    with optimizer.evaluation(torch.nn.Module()):
        expected = [sum(2**t * each[at] for t, each in enumerate(seen)) / 15 for at in range(len(weights))]
        assert_same_moves(weights, expected, parameters(), 1e-9)


def test_an_average_that_joins_a_run_starts_at_its_weights():
    trained, (weights, optimizer) = torch.optim.AdamW(others := parameters()), build("adamw", ema_decay=0.99)
    take_steps(others, trained, 50)
    optimizer.load_state_dict(trained.state_dict())
    take_steps(weights, optimizer, 1)
    with optimizer.evaluation(torch.nn.Module()):
        torch.testing.assert_close(weights, parameters(), rtol=0, atol=1e-3)


def test_all_modifiers_survive_a_checkpoint(name):
    def make(**settings):
        return build(name, backend="plain", **settings)

    settings = {"clip": 2.0, "cautious": True, "schedule": SCHEDULE}
    settings |= {"ema_decay": 0.9} if "ema_decay" in find(name).settings else {}
    (weights, optimizer), (others, resumed) = make(**settings), make()
    take_steps(weights, optimizer, 4)
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for other, weight in zip(others, weights, strict=True):
        other.data.copy_(weight)
    take_steps(others, resumed, range(4, 10))
    take_steps(*(undisturbed := make(**settings)), 10)
    assert_equal(snapshot(resumed), snapshot(undisturbed[1]))


def test_a_step_past_the_end_warns_once_and_a_longer_schedule_goes_on():
    weights, optimizer = build("adam", schedule=SCHEDULE)
    with warnings.catch_warnings(action="error"):
        end = copy.deepcopy(take_steps(weights, optimizer, 10))
    with pytest.warns(UserWarning, match="10 steps are over, and the learning rate stays at 0") as caught:
        assert_equal(take_steps(weights, optimizer, 3), end)
    assert len(caught) == 1
    optimizer.param_groups[0]["schedule"] = schuss.Schedule(100)
    assert not take_steps(weights, optimizer, 1)[0].equal(end[0])


@pytest.mark.parametrize(
    "make",
    [
        lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 10),
        lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: step / 10),
        lambda optimizer: lr_scheduler.StepLR(optimizer, 3),
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10),
    ],
)
def test_a_second_scheduler_is_refused_by_name_before_the_weights_change(make):
    weights, optimizer = build("adam", schedule=SCHEDULE)
    scheduler, before = make(optimizer), []

    def train():
        for step in range(10):
            before[:] = copy.deepcopy(weights)
            take_steps(weights, optimizer, [step])
            scheduler.step()

    with pytest.raises(schuss.InputError, match=type(scheduler).__name__):
        train()
    assert_equal(weights, before)


def test_a_constant_scheduler_changes_nothing():
    weights, optimizer = build("adam", schedule=SCHEDULE)
    scheduler = lr_scheduler.LambdaLR(optimizer, lambda step: 1)
    for step in range(10):
        take_steps(weights, optimizer, [step])
        scheduler.step()
    assert_equal(weights, take_steps(*build("adam", schedule=SCHEDULE), 10))


def test_a_group_that_is_added_later_joins_the_schedule_where_it_is():
    weights, optimizer = build("adam", schedule=SCHEDULE)
    take_steps(weights, optimizer, 7)
    optimizer.add_param_group({"params": parameters(), "lr": 1.0})
    assert [group["lr"] for group in optimizer.param_groups] == pytest.approx([0.6e-3, 0.6])


@pytest.mark.parametrize(
    "arguments", [(0,), (2.5,), (float("inf"),), ("10",), (10, 100), (10, 0, -0.1), (10, float("nan"))]
)
def test_a_bad_schedule_is_refused(arguments):
    with pytest.raises(schuss.InputError, match="a Schedule's"):
        schuss.Schedule(*arguments)


@pytest.mark.parametrize("settings", [{"clip": 0}, {"clip": -1}, {"cautious": "yes"}, {"schedule": 100}], ids=str)
def test_bad_modifiers_are_refused(settings):
    with pytest.raises(schuss.InputError, match=next(iter(settings))):
        build("adam", **settings)


def test_a_rule_s_own_setting_of_a_modifier_s_name_stays_its_own():
    @schuss.rule
    def bounded(w, g, state, *, lr=1.0, clip=0.25, schedule="none", ema_decay=0.5):
        return w - lr * ema_decay * ops.clip(g, -clip, clip)

    weights, optimizer = build(bounded)
    take_steps(weights, optimizer, 1)
    with optimizer.evaluation(torch.nn.Module()):
        assert_equal(weights[0], parameters()[0] - weights[0].grad.clamp(-0.25, 0.25) / 2)
    optimizer.load_state_dict(optimizer.state_dict())

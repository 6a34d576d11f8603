"""Where torch.optim has the name, changing the import is all that a user does."""

import inspect
import pickle
import runpy
from pathlib import Path

import pytest
import torch
from optimizing import SHAPES, assert_equal, assert_same_moves, build, give_gradients, parameters, take_steps
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

import schuss
from schuss.rules.catalogue import CLASSES, find

SHARED = [name for name in CLASSES if hasattr(torch.optim, name)]
CASES = [(name, {}) for name in SHARED] + [
    ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True, "fused": True}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 1}),
    ("RMSprop", {"centered": True, "momentum": 0.5, "foreach": True}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1, "fused": True}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
]


def twins(class_name, dtype, settings):
    shapes = [(5, 7), (9, 3)] if class_name == "Muon" else SHAPES
    weights = [parameters(shapes, dtype) for _ in range(2)]
    classes = (getattr(library, class_name) for library in (schuss.optim, torch.optim))
    tolerance = 0.05 if class_name == "Muon" else 1e-6 if dtype == torch.float64 else 5e-4
    return [(w, cls(w, **settings)) for w, cls in zip(weights, classes, strict=True)], parameters(shapes), tolerance


@pytest.mark.parametrize("class_name", SHARED)
def test_takes_torch_s_arguments_in_its_order_with_its_defaults(class_name):
    ours, theirs = (inspect.signature(getattr(each, class_name)).parameters for each in (schuss.optim, torch.optim))
    assert {name: ours[name].default for name in theirs} == {name: p.default for name, p in theirs.items()}
    positional = [[n for n, p in each.items() if p.kind is p.POSITIONAL_OR_KEYWORD] for each in (ours, theirs)]
    assert positional[0] == positional[1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("class_name", "settings"), CASES, ids=str)
def test_gives_torch_s_numbers(class_name, settings, dtype):
    (ours, theirs), start, tolerance = twins(class_name, dtype, settings)
    assert_same_moves(take_steps(*ours, 100), take_steps(*theirs, 100), start, tolerance)


@pytest.mark.parametrize("from_torch", [True, False])
@pytest.mark.parametrize(("class_name", "settings"), CASES, ids=str)
def test_checkpoints_pass_both_ways(class_name, settings, from_torch):
    if settings.get("fused") and not from_torch:
        settings = settings | {"fused": None}
    pair, start, tolerance = twins(class_name, torch.float64, settings)
    first, second = pair[::-1] if from_torch else pair
    take_steps(*first, 5)
    second[1].load_state_dict(pickle.loads(pickle.dumps(first[1].state_dict())))
    for weight, trained in zip(second[0], first[0], strict=True):
        weight.data.copy_(trained)
    assert_same_moves(take_steps(*second, range(5, 12)), take_steps(*first, range(5, 12)), start, tolerance)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (torch.optim.Adam, "lp-adam", "another library"),
        (schuss.optim.AbsAdam, "adam", "of AbsAdam"),
        (torch.optim.Adam, "rmsprop", "keeps"),
    ],
)
def test_another_optimizer_s_checkpoint_is_refused(source, target, message):
    other = source(weights := parameters())
    take_steps(weights, other, 1)
    with pytest.raises(schuss.InputError, match=message):
        build(target)[1].load_state_dict(other.state_dict())


def test_a_checkpoint_of_a_later_format_or_of_other_shapes_is_refused():
    weights, optimizer = build("adam")
    take_steps(weights, optimizer, 1)
    checkpoint = optimizer.state_dict()
    with pytest.raises(schuss.InputError, match=r"shape \(5, 7\), but its parameter has \(7, 5\)"):
        build("adam", [(7, 5), *SHAPES[1:]])[1].load_state_dict(checkpoint)
    checkpoint["param_groups"][0]["schuss_format"] += 1
    with pytest.raises(schuss.InputError, match="newer Schuss"):
        optimizer.load_state_dict(checkpoint)


def test_is_a_real_documented_class(name):
    rule, (_, optimizer) = find(name), build(name)
    cls = getattr(schuss.optim, rule.class_name)
    assert type(optimizer) is cls is pickle.loads(pickle.dumps(cls))
    assert issubclass(cls, torch.optim.Optimizer)
    assert optimizer.defaults.items() >= rule.defaults.items()
    assert all(f"\n    {setting}: " in cls.__doc__ for setting in rule.settings)


def test_the_type_stub_is_current():
    tool = runpy.run_path(Path(__file__).parents[2] / "tools" / "write_stub.py")
    assert tool["STUB"].read_text(encoding="utf-8") == tool["stub"](), "run tools/write_stub.py"


def test_invalid_arguments_fail_in_the_constructor(name):
    for settings in ({"lr": -1}, {"weight_decay": -1}, {"lr": torch.ones(2)}, {"differentiable": True}):
        with pytest.raises(ValueError, match=next(iter(settings))):
            build(name, **settings)
    with pytest.raises(ValueError, match="lr must be"):
        schuss.optim.create(name, [{"params": parameters(), "lr": float("nan")}])
    with pytest.raises(TypeError, match="learning_rate"):
        build(name, learning_rate=0.1)


def test_hooks_and_the_profiler_see_the_step():
    (weights, optimizer), seen = build("adam"), []
    give_gradients(weights, 0)
    registrations = (
        optimizer.register_step_pre_hook,
        optimizer.register_step_post_hook,
        register_optimizer_step_pre_hook,
        register_optimizer_step_post_hook,
    )
    for register in registrations:
        with register(lambda which, args, kwargs: seen.append(which)):
            optimizer.step()
    assert seen == [optimizer] * 4
    with torch.profiler.profile() as profile:
        optimizer.step()
    assert "Optimizer.step#Adam.step" in {event.name for event in profile.events()}


def test_a_step_inside_torch_compile_runs_as_it_is():
    (weights, optimizer), other = build("adam"), build("adam")
    optimizer.step = torch.compile(optimizer.step, backend="eager")
    assert_equal(take_steps(weights, optimizer, 3), take_steps(*other, 3))

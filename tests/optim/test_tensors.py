"""Tensors of the kinds that have broken other fused optimizers."""

import platform
import tracemalloc

import pytest
import torch
from optimizing import (
    assert_equal,
    assert_same_moves,
    build,
    give_gradients,
    noise,
    parameters,
    snapshot,
    take_steps,
)
from torch import nn

import schuss
from schuss.rules.catalogue import find

HALVES = [torch.float16, torch.bfloat16]


def independent(name):
    """Settings under which no tensor's step depends on another's. Prodigy's d then stays where it starts."""
    return {"d0": 1.0, "d_coef": 1e-30} if name == "prodigy" else {}


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("dtype", [*HALVES, torch.float32, torch.float64])
def test_every_element_of_every_size_is_updated(name, dtype, threads):
    """Each element gets the same weight and gradients, so each must end where a lone one does in float64."""
    threads(3)
    sizes = [1, 7, 8, 9, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 19_999, 20_001, 40_001]

    def run(sizes, dtype, backend):
        weights = [torch.full((size,), 0.5, dtype=dtype) for size in sizes]
        optimizer = schuss.optim.create(name, weights, lr=0.03)
        optimizer.backend = backend
        for gradient in (1.0, 0.5, -2.0, 1.0):
            for weight in weights:
                weight.grad = torch.full_like(weight, gradient)
            optimizer.step()
        return torch.cat([weight.double() + optimizer.state[weight].get("residual", 0) for weight in weights]) - 0.5

    moves, expected = run(sizes, dtype, "fused"), run([1], torch.float64, "plain")
    assert expected != 0
    torch.testing.assert_close(moves, expected.expand_as(moves), rtol=1e-4, atol=2e-7)


def test_the_number_of_threads_changes_nothing(name, threads):
    def run(count):
        threads(count)
        weights, optimizer = build(name, [(30_011,), (64, 50), (5,), (20, 64), (50_000,)])
        take_steps(weights, optimizer, 2)
        return snapshot(optimizer)

    assert_equal(run(1), run(3))


@pytest.mark.parametrize("name", ["soap", "kl-soap", "shampoo", "normuon", "adafactor", "prodigy"])
def test_threads_that_divide_a_matrix_change_nothing(name, threads):
    def run(count):
        threads(count)
        often = {"precondition_frequency": 2} if "precondition_frequency" in find(name).settings else {}
        weights, optimizer = build(name, [(500, 330), (330, 500), (60, 70), (90,)], torch.float64, clip=1.0, **often)
        take_steps(weights, optimizer, 4)
        assert (len(optimizer._plan._steps[()].jobs) > 3) == (count > 1)
        return snapshot(optimizer)

    assert_equal(run(1), run(5))


LAYOUTS = {
    "contiguous": lambda x: x.contiguous(),
    "transposed": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "sliced": lambda x: torch.full((*x.shape[:-1], 2 * x.shape[-1]), 9.0, dtype=x.dtype)[..., ::2].copy_(x),
}


@pytest.mark.filterwarnings("ignore:.*slower tensor code")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_with_gradients_in_any_other(name, layout):
    shape, dtype = (4, 3, 2, 5), torch.float64
    expected = take_steps(*build(name, [shape], dtype), 8)
    weight = LAYOUTS[layout](parameters([shape], dtype)[0].detach())
    strides, optimizer = weight.stride(), schuss.optim.create(name, [weight])
    for step, arrange in enumerate([*LAYOUTS.values()] * 2):
        give_gradients([weight], step)
        weight.grad = arrange(weight.grad)
        optimizer.step()
    assert_same_moves([weight], expected, parameters([shape]), 1e-9)
    assert weight.stride() == strides
    assert layout != "sliced" or (weight._base[..., 1::2] == 9).all()


def test_the_stride_of_an_axis_of_length_one_is_ignored(name):
    shapes = [(2, 1, 100), (4, 3, 1, 1)]
    weights, optimizer = build(name, shapes)
    give_gradients(weights, 0)
    for weight, strides in zip(weights, [(100, 7, 1), (3, 1, 3, 3)], strict=True):
        weight.grad = weight.grad.as_strided(weight.shape, strides)
    optimizer.step()
    assert set(optimizer.backends.values()) == {"fused"}
    assert_equal(weights, take_steps(*build(name, shapes), 1))


def test_every_rank_beside_empty_tensors_and_groups(name):
    shapes = [(0,), (), (3,), (2, 0), (3, 4), (2, 3, 4), (5, 2, 3, 4), (2, 3, 1, 4, 5), (0, 3)]
    weights, alone = parameters(shapes), parameters(shapes)
    take_steps(weights, schuss.optim.create(name, [{"params": []}, {"params": weights}], **independent(name)), 3)
    for weight, start in zip(alone, parameters(shapes), strict=True):
        take_steps([weight], schuss.optim.create(name, [weight], **independent(name)), 3)
        assert weight.isfinite().all()
        assert not weight.numel() or not weight.equal(start)
    assert_equal(weights, alone)


@pytest.mark.parametrize("backend", ["fused", "plain"])
def test_each_parameter_counts_its_own_steps(name, backend):
    def make():
        return [*parameters([(4, 3)]), *parameters([(6,)], torch.float64), *parameters([(2, 5)], torch.bfloat16)]

    together, apart = make(), make()
    optimizers = [
        schuss.optim.create(name, each, weight_decay=0.1, **independent(name))
        for each in (together, *([w] for w in apart))
    ]
    for optimizer in optimizers:
        optimizer.backend = backend
    for step in range(7):
        active = [0, *[1] * (step % 3 == 2), *[2] * (step > 0)]
        optimizers[0].zero_grad()
        for weights in (together, apart):
            give_gradients([weights[i] for i in active], step)
        for optimizer in (optimizers[0], *(optimizers[1 + i] for i in active)):
            optimizer.step()
    assert_equal(together, apart)


def test_a_parameter_without_a_gradient_is_left_alone(name):
    weights, optimizer = build(name, weight_decay=0.5)
    take_steps(weights, optimizer, 2)
    before, weights[0].grad = snapshot(optimizer)[0], None
    optimizer.step()
    after = snapshot(optimizer)[0]
    for state in (before[1], after[1]) if name == "prodigy" else ():  # these two are the whole model's
        del state["d"], state["d_numerator"]
    assert_equal(after, before)
    assert weights[0].grad is None


@pytest.mark.parametrize("backend", ["fused", "plain"])
def test_gradients_are_only_read(name, backend):
    weights, optimizer = build(name, backend=backend, weight_decay=0.1, maximize=True)
    give_gradients(weights, 0)
    gradients = [weight.grad.clone() for weight in weights]
    optimizer.step()
    optimizer.step()
    assert_equal([weight.grad for weight in weights], gradients)
    kept = {value.data_ptr() for state in optimizer.state.values() for value in state.values()}
    assert kept.isdisjoint(weight.grad.data_ptr() for weight in weights)


def test_a_parameter_listed_twice_is_updated_once(name):
    weights = parameters()
    with pytest.warns(UserWarning, match="duplicate"):
        optimizer = schuss.optim.create(name, weights + weights[:1])
    assert_equal(take_steps(weights, optimizer, 2), take_steps(*build(name), 2))


def test_parameters_that_share_memory_are_refused(name):
    memory = torch.ones(10)
    weights = [nn.Parameter(memory[:6]), nn.Parameter(memory[5:])]
    with pytest.raises(schuss.InputError, match="share memory"):
        take_steps(weights, schuss.optim.create(name, weights), 1)
    assert (memory == 1).all()


def test_each_step_starts_from_the_current_weights(name):
    weights, optimizer = build(name)
    others = [nn.Parameter(weight.detach() + 1) for weight in weights]
    reference = schuss.optim.create(name, others)
    for weight in weights:
        weight.data += 1
    take_steps(weights, optimizer, 2)
    take_steps(others, reference, 2)
    old = [weight.data for weight in weights]
    kept = [each.clone() for each in old]
    for weight, other in zip(weights, others, strict=True):
        weight.data = weight.data * 2
        other.data *= 2
    assert_equal(take_steps(weights, optimizer, 2), take_steps(others, reference, 2))
    assert_equal(old, kept)


@pytest.mark.parametrize("edit", ["replace", "repoint", "clear"])
def test_state_that_the_user_replaces_is_the_state_used(name, edit):
    weights, optimizer = build(name)
    take_steps(weights, optimizer, 2)
    others = [nn.Parameter(weight.detach().clone()) for weight in weights]
    reference = schuss.optim.create(name, others)
    if edit == "clear":
        optimizer.state.clear()
    for state in optimizer.state.values():
        for key, value in state.items():
            if edit == "replace":
                state[key] = value * 2 if key != "mu_product" else value
            else:
                value.data = value.data / 2 if value.ndim else value.data
    reference.load_state_dict(optimizer.state_dict())
    assert_equal(take_steps(weights, optimizer, 2), take_steps(others, reference, 2))


def test_a_group_added_later_starts_at_step_one(name):
    (weights, optimizer), late = build(name, **independent(name)), parameters([(4, 4)])
    take_steps(weights, optimizer, 3)
    optimizer.add_param_group({"params": late, "lr": 0.05})
    take_steps(weights + late, optimizer, [3])
    optimizer.load_state_dict(optimizer.state_dict())
    take_steps(weights + late, optimizer, [4])
    assert_equal(weights, take_steps(*build(name, **independent(name)), 5))
    assert_equal(late, take_steps(*build(name, [(4, 4)], lr=0.05, **independent(name)), [3, 4]))


@pytest.mark.parametrize("at", [0, 3])
def test_state_follows_a_model_to_another_dtype_and_device(name, at):
    model = nn.ParameterList(parameters())
    optimizer = schuss.optim.create(name, model.parameters())
    take_steps(model, optimizer, at)
    take_steps(model.double(), optimizer, range(at, 6))
    torch.testing.assert_close(list(model), take_steps(*build(name, dtype=torch.float64), 6), rtol=1e-6, atol=1e-6)
    assert {value.dtype for state in optimizer.state.values() for value in state.values()} <= {torch.float64}


def test_autograd_notices_the_update(name):
    weights, optimizer = build(name)
    take_steps(weights, optimizer, 1)
    loss = weights[0].square().sum()
    optimizer.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_closure_runs_first_with_gradients_on(name):
    (weights, optimizer), (others, reference) = build(name), build(name)

    def closure(weights=weights):
        (loss := sum(weight.square().sum() for weight in weights)).backward()
        return loss

    with torch.no_grad():
        loss = optimizer.step(closure)
    assert loss == closure(others)
    reference.step()
    assert_equal(weights, others)


def test_sparse_gradients_count_as_their_dense_values(name):
    def run(sparse_steps):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 3), nn.Linear(3, 1))
        optimizer = schuss.optim.create(name, model)
        for step in range(4):
            model[0].sparse = step in sparse_steps
            optimizer.zero_grad()
            model(torch.tensor([step, 5, 5])).square().sum().backward()
            optimizer.step()
        return list(model.parameters())

    assert_equal(run({0, 1, 2, 3}), run({}))
    assert_equal(run({1, 3}), run({}))


@pytest.mark.parametrize("backend", ["fused", "plain"])
@pytest.mark.parametrize(("class_name", "settings"), [("SGD", {}), ("Adagrad", {"lr_decay": 0.5})])
def test_sgd_and_adagrad_touch_only_a_sparse_gradient_s_rows(class_name, settings, backend):
    def run(library):
        table = nn.Embedding.from_pretrained(noise((50_000, 3), dtype=torch.float64), freeze=False, sparse=True)
        optimizer = getattr(library, class_name)(table.parameters(), lr=0.1, **settings)
        optimizer.backend = backend
        for step in range(3):
            optimizer.zero_grad()
            table(torch.tensor([step, 5, 5, 49_999])).square().sum().backward()
            with torch.profiler.profile(profile_memory=True) as profile:
                optimizer.step()
        assert sum(max(event.cpu_memory_usage, 0) for event in profile.events()) < 50_000
        return table.weight

    torch.testing.assert_close(run(schuss.optim), run(torch.optim), rtol=1e-12, atol=0)


@pytest.mark.parametrize("backend", ["fused", "plain"])
def test_a_complex_weight_moves_as_two_real_ones(name, backend):
    settings = {"precondition_1d": False} if name == "shampoo" else {}  # a complex factor is refused
    (pairs,) = take_steps(*build(name, [(10,)], backend=backend, **settings), 3)
    weight = torch.view_as_complex(parameters([(10,)])[0].detach().view(5, 2)).clone()
    optimizer = schuss.optim.create(name, [weight], **settings)
    optimizer.backend = backend
    for step in range(3):
        weight.grad = torch.view_as_complex((noise(10, step) + 0.25).view(5, 2))
        optimizer.step()
    assert_equal(torch.view_as_real(weight).flatten(), pairs.detach())


@pytest.mark.parametrize(
    ("name", "odd", "message"),
    [
        ("muon", torch.ones(2, 2, dtype=torch.complex64), "complex matrix"),
        ("adam", torch.ones(2, 2).to_sparse(), "sparse parameter"),
        ("adam", torch.ones(2, dtype=torch.int64), "dtype torch.int64"),
    ],
)
def test_what_cannot_work_is_refused_before_any_weight_changes(name, odd, message):
    weights, odd.grad = parameters(), odd.clone()
    with pytest.raises(schuss.InputError, match=message):
        take_steps(weights, schuss.optim.create(name, [{"params": weights}, {"params": [odd]}]), 1)
    assert_equal(weights, parameters())


@pytest.mark.parametrize("backend", ["fused", "plain"])
@pytest.mark.parametrize("dtype", [*HALVES, torch.float32])
def test_a_gradient_that_is_not_finite_shows_in_its_weight(name, dtype, backend):
    weights, optimizer = build(name, [(4,)], dtype, backend)
    weights[0].grad = torch.tensor([torch.nan, 1, torch.inf, -torch.inf], dtype=dtype)
    optimizer.step()
    spreads = name in ("prodigy", "adafactor", "lamb")  # through a sum
    assert weights[0].isfinite().tolist() == [False, not spreads, False, False]


def test_float16_survives_zero_and_tiny_gradients(name):
    weights, optimizer = build(name, [(2,)], torch.float16, weight_decay=0)
    start, weights[0].grad = weights[0][0].item(), torch.tensor([0, 1e-5], dtype=torch.float16)
    for _ in range(5):
        optimizer.step()
    assert weights[0].isfinite().all()
    assert weights[0][0] == start


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("gradient", [0.0, 2.0**-13])
def test_half_precision_keeps_small_updates(name, dtype, gradient):
    def run(dtype):
        weight = torch.ones(3, dtype=dtype)
        decoupled = {"decoupled_weight_decay": True} if "decoupled_weight_decay" in find(name).settings else {}
        optimizer = schuss.optim.create(name, [weight], lr=1e-4, weight_decay=1.0, **decoupled, **independent(name))
        weight.grad = torch.full_like(weight, gradient)
        for _ in range(2000):
            optimizer.step()
        return weight

    exact = run(torch.float32)
    assert exact.max() < 0.95
    assert_equal(run(dtype), exact.to(dtype))


@pytest.mark.parametrize("backend", ["fused", "plain"])
def test_what_rounding_took_from_a_weight_is_not_given_to_its_replacement(backend):
    weights, optimizer = build("sgd", dtype=torch.bfloat16, backend=backend)
    take_steps(weights, optimizer, 3)
    for weight in weights:
        weight.data.zero_()
        weight.grad.zero_()
    optimizer.step()
    assert not any(weight.any() for weight in weights)


def test_a_step_allocates_nothing_the_size_of_a_parameter(name):
    weights, optimizer = build(name, [(100_000,), (100, 700)])
    take_steps(weights, optimizer, 2)
    with torch.profiler.profile(profile_memory=True) as profile:
        optimizer.step()  # the first step that a process profiles imports modules
        tracemalloc.start()
        optimizer.step()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak + sum(max(event.cpu_memory_usage, 0) for event in profile.events()) < 20_000


def test_subnormal_state_is_flushed_and_the_caller_s_mode_is_kept(name):
    if platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("only x86 is slow on subnormal numbers")
    weights, optimizer = build(name, [(40,)], weight_decay=0)
    take_steps(weights, optimizer, 1)
    weights[0].grad.zero_()
    for _ in range(2000):
        optimizer.step()
    for value in optimizer.state[weights[0]].values():
        assert ((value == 0) | (value.abs() >= torch.finfo(value.dtype).tiny)).all()
    assert torch.tensor(1e-38) / 100 > 0


@pytest.mark.parametrize(("name", "settings"), [("lamb", {}), ("soap", {}), ("muon", {}), ("adamw", {"clip": 1.0})])
def test_sums_over_the_older_fsdp_s_flat_slices_are_refused(name, settings):
    from torch.distributed.fsdp._flat_param import _set_fsdp_flattened

    weights, optimizer = build(name, [(6,)], **settings)
    _set_fsdp_flattened(weights[0])
    with pytest.raises(schuss.InputError, match="FullyShardedDataParallel"):
        take_steps(weights, optimizer, 1)
    assert not take_steps(weights, schuss.optim.AdamW(weights), 1)[0].equal(parameters([(6,)])[0])

"""The fused kernel, torch.compile and plain tensor code against each other."""

import pytest
import torch
from optimizing import SHAPES, assert_same_moves, build, give_gradients, parameters, take_steps
from torch._dynamo.testing import CompileCounter

import schuss
from schuss.optim import compiled
from schuss.rules.catalogue import find


@pytest.fixture
def compiler(monkeypatch):
    """Chooses torch.compile's backend. Inductor takes seconds a rule on the CPU, so most tests stop at the graph."""
    real = torch.compile

    def choose(backend):
        monkeypatch.setattr(torch, "compile", lambda function, **options: real(function, backend=backend, **options))

    yield choose
    compiled._functions.cache_clear()
    compiled.broken.clear()


def assert_backends_agree(name, dtype, shapes, tolerance, device="cpu"):
    def run(backend, device):
        weights = [weight.detach().to(device) for weight in parameters(shapes, dtype)]
        optimizer = schuss.optim.create(name, weights, weight_decay=0.125)
        optimizer.backend = backend
        for step in range(12):
            optimizer.zero_grad()
            give_gradients(weights[: 2 if step == 4 else None], step)  # their step counts part
            optimizer.param_groups[0]["lr"] = 0.03 / (1 + step)
            optimizer.step()
        assert optimizer.backends[weights[1]] == backend
        return [(w.double() + optimizer.state[w].get("residual", 0)).cpu() for w in weights]

    fused = run("fused", "cpu")
    for backend in ("compiled", "plain"):
        assert_same_moves(run(backend, device), fused, parameters(shapes), tolerance)
    assert not compiled.broken


def test_the_three_backends_agree(name, compiler):
    compiler("eager")
    assert_backends_agree(name, torch.float64, SHAPES, 1e-9)


@pytest.mark.parametrize(
    ("name", "dtype"), [("lada-nadam", torch.float32), ("exp-adam", torch.float32), ("adamw", torch.bfloat16)]
)
def test_they_agree_through_inductor(name, dtype):
    assert_backends_agree(name, dtype, [*SHAPES, (400, 400)], 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_every_rule_agrees_through_inductor(name, dtype):
    assert_backends_agree(name, dtype, [*SHAPES, (160_000,)], 0.05 if find(name).matrices else 1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_they_agree_on_cuda(name, dtype):
    assert_backends_agree(name, dtype, [*SHAPES, (160_000,)], 0.05 if find(name).matrices else 1e-3, "cuda")


def test_many_shapes_and_changing_numbers_compile_once_for_each_rule(compiler):
    compiler(counter := CompileCounter())
    limit = torch._dynamo.config.cache_size_limit
    shapes = [(i + 1, 3 + i % 4) for i in range(20)] + [(1,), (400, 400), (131_073,), (3, 300, 300)]
    names = ["adam", "adamw", "nadam", "adamax", "nadamax", "lion", "amsgrad", "abs-adam", "lp-adam", "ademamix"]
    for name in names:
        weights, optimizer = build(name, shapes, backend="compiled")
        for step in range(4):
            group = optimizer.param_groups[0]
            group.update(lr=0.01 * step, weight_decay=0.1 * step, betas=(0.1 * step, *group["betas"][1:]))
            take_steps(weights, optimizer, [step])
    assert counter.frame_count == len(names) > limit == torch._dynamo.config.cache_size_limit


def test_a_failing_compiler_is_reported_and_the_step_is_still_right(compiler):
    def absent(graph, inputs):
        raise RuntimeError("no compiler found")

    compiler(absent)
    with pytest.warns(UserWarning, match="no compiler found"):
        weights = take_steps(*build("adam", backend="compiled"), 3)
    assert_same_moves(weights, take_steps(*build("adam"), 3), parameters(), 1e-3)


def test_another_device_takes_plain_tensor_code(name):
    weight = torch.empty(3, 4, device="meta")
    weight.grad, optimizer = torch.empty_like(weight), schuss.optim.create(name, [weight])
    optimizer.step()
    assert optimizer.backends[weight] == "plain"
    assert all(value.is_meta or not value.ndim for value in optimizer.state[weight].values())


@pytest.mark.parametrize("shape", [(700, 530), (520, 600), (130, 800)])
@pytest.mark.parametrize("backend", ["fused", "plain"])
def test_large_matrices_take_torch_s_products_and_follow_the_singular_values(shape, backend):
    (weights, optimizer), exact = build("muon", [shape], backend=backend), parameters([shape], torch.float64)
    take_steps(weights, optimizer, 1)
    u, s, vt = torch.linalg.svd(weights[0].grad.double(), full_matrices=False)
    s = s / s.norm()
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    expected = exact[0] * (1 - 1e-4) - 1e-3 * max(1, shape[0] / shape[1]) ** 0.5 * (u * s) @ vt
    assert optimizer.backends[weights[0]] == backend
    assert (weights[0] - expected).norm() < 0.03 * (expected - exact[0]).norm()
    assert_same_moves(take_steps(*build("muon", [shape], torch.float64, backend), 1), [expected], exact, 1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.bfloat16, 0.1)])
def test_large_and_small_matrices_in_one_step_agree_with_plain_code(dtype, tolerance):
    def run(backend):
        weights, optimizer = build("muon", shapes, dtype, backend, lr=0.5)
        weights[2].data = weights[2].data.contiguous(memory_format=torch.channels_last)
        for step in range(3):
            give_gradients(weights, step)
            weights[2].grad = weights[2].grad.contiguous(memory_format=torch.channels_last)
            optimizer.step()
        assert set(optimizer.backends.values()) == {backend}
        return weights

    shapes = [(300, 200), (7,), (128, 64, 3, 3), (9, 20), (300, 200), (520, 520), (520, 520)]
    assert_same_moves(run("fused"), run("plain"), parameters(shapes), tolerance)

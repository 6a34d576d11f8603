"""The CPU's kernels, the GPU's kernels and plain tensor code against each other."""

import pytest
import torch
from gpus import kernels_device, needs_gpu
from optimizing import SHAPES, assert_equal, assert_same_moves, build, give_gradients, parameters, take_steps

import schuss
from schuss.compiler import dispatch
from schuss.compiler.lowering import Pass, lower
from schuss.compiler.tracing import trace
from schuss.compiler.triton import step as triton_step
from schuss.compiler.triton.kernel import BLOCK, kernel_of, source_of
from schuss.rules.catalogue import find

BLOCKS = [*SHAPES, (BLOCK + 5,)]


def assert_backends_agree(name, dtype, shapes, tolerance, **settings):
    def run(backend, device):
        weights = [weight.detach().to(device) for weight in parameters(shapes, dtype)]
        groups = [{"params": weights[:2]}, {"params": weights[2:], "maximize": True}]
        optimizer = schuss.optim.create(name, groups, weight_decay=0.125, **settings)
        optimizer.backend = backend
        for step in range(6):
            optimizer.zero_grad()
            give_gradients(weights[: 2 if step == 3 else None], step)  # their step counts part
            optimizer.param_groups[0]["lr"] = rate / (1 + step)
            optimizer.step()
        assert optimizer.backends[weights[1]] == backend
        return [(w.double() + optimizer.state[w].get("residual", 0)).cpu() for w in weights]

    rate = 3000 if name == "exp-adadelta" else 0.03  # at the usual rate, its moves are a few roundings of a float32
    fused = run("fused", "cpu")
    with kernels_device() as device:
        for backend in ("compiled", "plain"):
            assert_same_moves(run(backend, device), fused, parameters(shapes), tolerance)


def test_the_three_backends_agree(name):
    assert_backends_agree(name, torch.float64, BLOCKS, 1e-9)


@pytest.mark.parametrize(
    ("name", "dtype"), [("lada-nadam", torch.float32), ("exp-adam", torch.float32), ("adamw", torch.float16)]
)
def test_they_agree_in_lower_precision(name, dtype):
    assert_backends_agree(name, dtype, BLOCKS, 1e-3)


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_they_agree_on_a_gpu(name, dtype):
    assert_backends_agree(name, dtype, [*SHAPES, (160_001,)], 0.05 if find(name).matrices else 1e-3)


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_gpu_treats_extreme_gradients_as_the_cpu_does(name, dtype):
    def run(device):
        gradient = torch.tensor([0, 1e-30, 1e-7, -1e-5, 89, -1e10, 1e30, torch.inf, torch.nan]).to(device, dtype)
        weight = torch.zeros_like(gradient)
        optimizer = schuss.optim.create(name, [weight])
        for _ in range(3):
            weight.grad = gradient
            optimizer.step()
        return weight.cpu().float().nan_to_num(torch.nan, torch.nan, torch.nan)

    tolerance = 1e-3 if dtype == torch.float32 else 1e-2
    torch.testing.assert_close(run("cuda"), run("cpu"), rtol=tolerance, atol=1e-20, equal_nan=True)


def test_views_of_one_buffer_are_updated_and_their_neighbours_are_not():
    with kernels_device() as device:
        memory = torch.ones(3000, device=device)
        weights = [memory[1:1030], memory[1033:1034], memory[1035:2999].view(4, -1)]
        optimizer = schuss.optim.SGD(weights, lr=0.5)
        for weight in weights:
            weight.grad = torch.ones(weight.numel() + 1, device=device)[1:].view_as(weight)
        optimizer.step()
        assert set(optimizer.backends.values()) == {"compiled"}
    expected = torch.full((3000,), 0.5).index_fill(0, torch.tensor([0, 1030, 1031, 1032, 1034, 2999]), 1)
    assert_equal(memory.cpu(), expected)


@pytest.mark.parametrize(
    ("name", "dtype", "settings"),
    [
        ("lada-namsgrad", "bfloat16", {}),
        ("exp-adadelta", "float64", {}),
        ("handbrake", "float16", {}),
        ("nadam", "float32", {"clip": 1.0, "cautious": True}),
        ("muon", "float32", {}),
    ],
)
def test_kernels_compile_for_a_gpu_without_one(name, dtype, settings):
    triton = pytest.importorskip("triton")
    rule = find(name)
    lowered = lower(trace(rule, rule.configure(settings).flags, (5, 7), dtype).step, True, dtype != "float64")
    stages = [(program, stage) for program, rounds in lowered.branches for stages in rounds for stage in stages]
    for text in {source_of(lowered, program, stage) for program, stage in stages if isinstance(stage, Pass)}:
        signature = {"table": "*i64", "owners": "*i32", "width": "i32", "branch": "i32"}
        source = triton.compiler.ASTSource(kernel_of(text), signature)
        code = triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 80, 32)).asm["ptx"]
        assert "st.global" in code or "add.f64" in code


@needs_gpu
def test_a_failing_triton_is_reported_and_the_step_is_still_right(monkeypatch):
    def absent(program):
        raise RuntimeError("no compiler found")

    monkeypatch.setattr(triton_step, "kernel_of", absent)
    monkeypatch.setattr(triton_step, "is_available", triton_step.is_available.__wrapped__)
    weights = [weight.detach().cuda() for weight in parameters()]
    with pytest.warns(UserWarning, match="no compiler found"):
        take_steps(weights, schuss.optim.Adam(weights), 3)
    assert_same_moves([weight.cpu() for weight in weights], take_steps(*build("adam"), 3), parameters(), 1e-3)


def test_a_backend_that_cannot_run_gives_way_to_the_next():
    weights, optimizer = build("adam", backend="compiled")
    take_steps(weights, optimizer, 1)
    assert set(optimizer.backends.values()) == {"fused"}


def test_another_device_takes_plain_tensor_code(name):
    weight = torch.empty(3, 4, device="meta")
    weight.grad, optimizer = torch.empty_like(weight), schuss.optim.create(name, [weight])
    optimizer.step()
    assert optimizer.backends[weight] == "plain"
    assert all(value.is_meta or not value.ndim for value in optimizer.state[weight].values())


@pytest.mark.parametrize("shape", [(700, 530), (521, 601), (130, 800), (801, 131)])
@pytest.mark.parametrize(("backend", "matrix_unit"), [("fused", False), ("fused", True), ("plain", False)])
def test_large_matrices_follow_the_singular_values(shape, backend, matrix_unit, monkeypatch):
    monkeypatch.setattr(dispatch, "has_matrix_unit", lambda: matrix_unit)
    monkeypatch.setattr(dispatch, "IS_X86", not matrix_unit)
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

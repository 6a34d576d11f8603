"""Parameters, gradients and steps for the tests of the optimizer classes."""

import torch

import schuss

SHAPES = [(5, 7), (7,), (3, 2, 2, 2)]


def noise(shape, seed=0, dtype=torch.float32):
    """Values that every dtype holds exactly."""
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return (values.bfloat16().float() * 64).round().div(64).to(dtype)


def parameters(shapes=SHAPES, dtype=torch.float32):
    return [torch.nn.Parameter(noise(shape, 1000 + i, dtype)) for i, shape in enumerate(shapes)]


def build(name, shapes=SHAPES, dtype=torch.float32, backend=None, **settings):
    weights = parameters(shapes, dtype)
    optimizer = schuss.optim.create(name, weights, **settings)
    optimizer.backend = backend
    return weights, optimizer


def give_gradients(weights, step):
    for weight in weights:
        weight.grad = (noise(weight.shape, step) + 0.25).to(weight)


def take_steps(weights, optimizer, steps):
    """`steps` is a number, or the numbers of the steps, which seed their gradients."""
    for step in range(steps) if isinstance(steps, int) else steps:
        give_gradients(weights, step)
        optimizer.step()
    return weights


def snapshot(optimizer):
    """Copies of all weights and state."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    return [(w.detach().clone(), {k: v.clone() for k, v in optimizer.state.get(w, {}).items()}) for w in weights]


def assert_equal(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


def assert_same_moves(ours, theirs, start, tolerance=1e-4):
    """Compare how far the weights went, so that the tolerance cannot hide a small step."""
    ours, theirs, start = (torch.cat([w.detach().double().flatten() for w in each]) for each in (ours, theirs, start))
    assert (theirs - start).abs().max() > 0
    assert (ours - theirs).abs().max() <= tolerance * (theirs - start).abs().max()

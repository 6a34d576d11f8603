"""The rules with sums or decompositions, on gradients that are degenerate, extreme or real."""

import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

import schuss

PRECONDITIONED = ["soap", "kl-soap", "shampoo"]
NAMES = [*PRECONDITIONED, "normuon", "mars", "prodigy", "adafactor", "lamb", "radam"]
SHAPES = [(12, 5), (5, 12), (4, 3, 2, 2), (1, 6), (7,)]
EXAMPLE = Path(__file__).parents[2] / "examples" / "one_sided.py"
ONE_SIDED = runpy.run_path(EXAMPLE)["one_sided"]


class Model:
    def __init__(self, name, shapes=SHAPES, **settings):
        torch.manual_seed(0)
        self.weights = [torch.randn(shape) for shape in shapes]
        self.optimizer = schuss.optim.create(name, self.weights, weight_decay=0.0, **settings)

    def run(self, steps, gradient):
        """Return how far each tensor has moved."""
        starts = [weight.clone() for weight in self.weights]
        for _ in range(steps):
            for weight in self.weights:
                weight.grad = gradient(weight)
            self.optimizer.step()
        return [weight - start for weight, start in zip(self.weights, starts, strict=True)]

    def state(self):
        return [each for state in self.optimizer.state.values() for each in state.values() if torch.is_tensor(each)]


def rank_one(weight):
    """The same at every step."""
    rows, columns = torch.linspace(1, 2, len(weight)), torch.linspace(-1, 3, weight[0].numel())
    return torch.outer(rows, columns).reshape(weight.shape)


@pytest.mark.parametrize("name", NAMES)
def test_zero_gradients_move_nothing_and_do_no_lasting_harm(name):
    model = Model(name)
    assert not any(move.any() for move in model.run(25, torch.zeros_like))
    assert all((move * rank_one(move)).sum() < 0 for move in model.run(25, rank_one))


@pytest.mark.parametrize("scale", [1e-30, 1e-20, 1.0, 1e20, 1e36])
@pytest.mark.parametrize("name", NAMES)
def test_rank_one_gradients_of_any_size_leave_everything_finite(name, scale):
    model = Model(name)
    moves = model.run(25, lambda weight: scale * rank_one(weight))
    assert all(each.isfinite().all() for each in moves + model.state())
    if scale >= 1:  # downhill for the gradient as it is clipped
        assert all((move * (scale * rank_one(move)).clamp(-1e12, 1e12)).sum() < 0 for move in moves)


@pytest.mark.parametrize("name", NAMES)
def test_a_huge_gradient_after_tiny_ones_overflows_nothing(name):
    model = Model(name, [(200, 150), (60, 50, 3, 3)])
    model.run(200 if name == "kl-soap" else 10, lambda weight: 1e-9 * torch.randn_like(weight))  # down to its floors
    moves = model.run(11, lambda weight: 1e30 * torch.randn_like(weight))
    assert all(each.isfinite().all() for each in moves + model.state())


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("step", [1, 2, 11], ids=["first", "ordinary", "refresh"])
@pytest.mark.parametrize("name", NAMES)
def test_one_bad_entry_shows_at_once_and_crashes_no_decomposition(name, step, bad):
    def spoilt(weight):
        gradient = torch.randn_like(weight)
        gradient.view(-1)[3] = bad
        return gradient

    model = Model(name)
    model.run(step - 1, torch.randn_like)
    assert all(move.view(-1)[3].isnan() for move in model.run(1, spoilt))
    assert all(move.view(-1)[3].isnan() for move in model.run(21, torch.randn_like))


@pytest.mark.parametrize(
    ("name", "settings", "numbers"),
    [
        ("soap", {}, 2 * 60 + 2 * 12**2 + 2 * 5**2),
        ("soap", {"max_precond_dim": 11}, 2 * 60 + 2 * 5**2),
        ("kl-soap", {}, 2 * 60 + 2 * 12**2 + 12 + 2 * 5**2 + 5),
        ("shampoo", {}, 2 * 60 + 2 * 12**2 + 2 * 5**2),
        ("normuon", {}, 60 + 12),
        ("mars", {}, 3 * 60),
        ("prodigy", {}, 4 * 60),
        ("adafactor", {}, 12 + 5),
        ("lamb", {}, 2 * 60),
        ("radam", {}, 2 * 60),
    ],
    ids=str,
)
def test_the_state_is_what_the_algorithm_needs(name, settings, numbers):
    model = Model(name, [(12, 5)], **settings)
    model.run(11, torch.randn_like)
    assert sum(each.numel() for each in model.state() if each.ndim) == numbers


@pytest.mark.parametrize("name", ["Adafactor", "RAdam"])
def test_the_state_has_torch_s_keys_and_shapes(name):
    def layout(optimizer):
        optimizer.step()
        return [{key: each.shape for key, each in state.items()} for state in optimizer.state_dict()["state"].values()]

    model = Model("sgd", [*SHAPES, ()])
    model.run(1, torch.randn_like)
    assert layout(getattr(schuss.optim, name)(model.weights)) == layout(getattr(torch.optim, name)(model.weights))


@pytest.mark.parametrize(
    ("rule", "settings"),
    [
        *((name, {} if name == "prodigy" else {"lr": 0.01}) for name in [*NAMES, ONE_SIDED]),
        ("muon", {"lr": 0.02, "adamw_lr": 0.005, "ns_coefficients": "polar-express"}),
    ],
    ids=str,
)
def test_it_trains_a_network_with_every_kind_of_tensor(rule, settings):
    torch.manual_seed(0)
    tokens = torch.randint(10, (256, 6))
    labels = (tokens[:, 0] > tokens[:, 3]) + 2 * (tokens[:, 5] % 2)
    layers = [nn.Embedding(10, 8), nn.Conv1d(6, 6, 3), nn.Flatten(), nn.LayerNorm(36), nn.Linear(36, 16), nn.Tanh()]
    model = nn.Sequential(*layers, nn.Linear(16, 4))
    optimizer = schuss.optim.create(rule, model, **settings)
    for _ in range(300):
        batch = torch.randint(256, (64,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens[batch]), labels[batch]).backward()
        optimizer.step()
    assert nn.functional.cross_entropy(model(tokens), labels) < 0.1  # from 1.4


def test_the_example_is_short_and_conforms():
    assert len(EXAMPLE.read_text().splitlines()) < 20
    assert schuss.optim.check(ONE_SIDED) is None

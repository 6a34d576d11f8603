"""The compiled engine against PyTorch's autograd."""

import copy
import threading
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

import schuss
from schuss.data.tables import Encoded, Part
from schuss.engines import compiled
from schuss.engines.networks import Dense
from schuss.engines.training import VALIDATION_LOSS, Training
from schuss.rules.catalogue import find

LOSSES = {
    "binary": lambda outputs, y: nn.functional.binary_cross_entropy_with_logits(outputs[:, 0], y),
    "multiclass": lambda outputs, y: nn.functional.cross_entropy(outputs, y.long()),
    "regression": lambda outputs, y: nn.functional.mse_loss(outputs[:, 0], y),
}


def dataset(problem="binary", inputs=5, outputs=1, rows=75):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows + 41, inputs)).astype(np.float32)
    signal = x @ random.normal(size=(inputs, max(outputs, 2))) / inputs**0.5 + random.normal(size=(len(x), 1))
    y = {"binary": signal[:, 0] > 0, "multiclass": signal.argmax(axis=1), "regression": signal[:, 0]}[problem]
    train, held_out = (Part(x[part], y[part].astype(np.float32)) for part in (slice(rows), slice(rows, None)))
    return Encoded(train, held_out, None, outputs, problem, 1.0, 0.0)


def mixed(bits):
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    return (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64


def orders(rows, seed):
    """Each epoch's order of rows: the last one, shuffled again with SplitMix64."""
    order = list(range(rows))
    while True:
        for i in range(1, rows):
            seed = (seed + 0x9E3779B97F4A7C15) % 2**64
            j = (mixed(seed) >> 32) * (i + 1) >> 32
            order[i], order[j] = order[j], order[i]
        yield torch.tensor(order)


class Masks(nn.Module):
    """Dropout with the engine's masks, which are drawn from a key that moves on at each step."""

    def __init__(self, share, key, stride):
        super().__init__()
        self.share, self.key, self.stride, self.kept = share, key, stride, []

    def forward(self, x):
        if not self.training:
            return x
        draws = [mixed((mixed(self.key) + i) % 2**64) / 2**64 for i in range(x.numel())]
        self.key += self.stride
        self.kept.append(torch.tensor(draws).view_as(x) >= self.share)
        return x * self.kept[-1] / (1 - self.share)


def module(layers, dropout=0.0):
    parts = []
    for at, (matrix, bias, *norm) in enumerate(layers):
        parts.append(nn.Linear(*matrix.shape[::-1]))
        parts[-1].load_state_dict({"weight": torch.tensor(matrix), "bias": torch.tensor(bias)})
        if at < len(layers) - 1:
            parts += [nn.ReLU(), *[nn.BatchNorm1d(len(bias))] * bool(norm)]
            parts += [Masks(dropout, at, len(layers))] * bool(dropout)
    return nn.Sequential(*parts).double()


def autograd(data, model, optimizers, training, seed, evaluated=lambda model: model):
    """Return the training and validation losses, and the model at the lowest validation loss."""
    (x, y), (held_x, held_y) = ([torch.tensor(a).double() for a in (p.x, p.y)] for p in (data.train, data.validation))
    loss, history, models = LOSSES[data.problem], [], []
    for _, order in zip(range(training.epochs), orders(len(y), seed), strict=False):
        total = 0.0
        for batch in order.split(training.batch_size):
            model.zero_grad()
            (value := loss(model(x[batch]), y[batch])).backward()
            total += value.item() * len(batch)
            for optimizer in optimizers:
                optimizer.step()
        models.append(copy.deepcopy(evaluated(model)).eval())
        history.append((total / len(y), loss(models[-1](held_x), held_y).item()))
    losses = np.array(history).T
    return losses, models[losses[1].argmin()]


def assert_follows(data, trained, losses, best, tolerance=2e-4):
    np.testing.assert_allclose([trained.training_losses, trained.history[:, VALIDATION_LOSS]], losses, rtol=tolerance)
    expected = best(torch.tensor(data.validation.x).double()).detach().numpy()
    np.testing.assert_allclose(compiled.predict(trained.weights, data.validation.x), expected, atol=tolerance)


@pytest.mark.parametrize(
    ("problem", "outputs"), [("binary", 1), ("multiclass", 3), ("multiclass", 19), ("regression", 1)]
)
@pytest.mark.parametrize(
    ("inputs", "hidden", "batch_size"),
    [(5, (), 16), (1, (1,), 7), (7, (16,) * 5, 8), (30, (64, 64), 32), (300, (100, 7), 1), (9, (513, 20), 1000)],
)
def test_follows_autograd(problem, outputs, inputs, hidden, batch_size):
    data, training = dataset(problem, inputs, outputs), Training(4, batch_size)
    layers = Dense(hidden).initial_weights(inputs, outputs, 1)
    settings = {"lr": 0.002 * min(batch_size, 10), "momentum": 0.5}
    trained = compiled.train(data, layers, find("momentum"), settings, training, seed=2)
    model = module(layers)
    assert_follows(
        data, trained, *autograd(data, model, [torch.optim.SGD(model.parameters(), **settings)], training, 2)
    )
    assert trained.steps == 4 * -(-75 // batch_size)
    assert not trained.diverged


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ("muon", "normuon", "mars", "adafactor", "lamb", "radam")),
        ("prodigy", {"d0": 1e-3}),
        ("muon", {"lr": 0.02, "adamw_lr": 0.003, "schedule": schuss.Schedule(15, 0.2, 0.6)}),
        ("adamw", {"lr": 0.01, "clip": 0.1, "cautious": True}),
        # With an eps above the rounding of float32, directions that no gradient has yet taken do not follow it.
        *((name, {"lr": 0.003, "eps": 1e-3, "precondition_frequency": 4}) for name in ("soap", "kl-soap", "shampoo")),
    ],
    ids=str,
)
def test_each_tensor_has_its_own_norms_and_factors_as_under_the_class(name, settings):
    data, training = dataset("multiclass", 5, 4), Training(5, 25)
    layers = Dense((6, 5)).initial_weights(5, 4, 1)
    trained, model = compiled.train(data, layers, find(name), settings, training, seed=2), module(layers)
    optimizer = schuss.optim.create(name, model, **settings)
    optimizer.backend = "plain"
    assert_follows(data, trained, *autograd(data, model, [optimizer], training, 2))


@pytest.mark.parametrize(("batch_norms", "dropout"), [(1, 0.0), (2, 0.0), (0, 0.3), (2, 0.3)])
def test_batch_norm_and_dropout_follow_autograd(batch_norms, dropout):
    data, training = dataset("multiclass", 5, 4), Training(4, 16)
    layers = Dense((19, 6), batch_norms=batch_norms).initial_weights(5, 4, 1)
    trained = compiled.train(data, layers, find("sgd"), {"lr": 0.1}, training, seed=2, dropout=dropout)
    model = module(layers, dropout)
    assert_follows(data, trained, *autograd(data, model, [torch.optim.SGD(model.parameters(), 0.1)], training, 2))
    for masks in (part for part in model if isinstance(part, Masks)):
        assert torch.cat(masks.kept).double().mean(0).numpy() == pytest.approx(1 - dropout, abs=0.1)


def test_averaged_weights_get_batch_norm_statistics_of_their_own():
    data, layers = dataset(), Dense((8,), batch_norms=1).initial_weights(5, 1, 1)
    trained = compiled.train(data, layers, find("adamw-ema"), {"lr": 0.1}, Training(1, 25), seed=2)
    matrix, bias, _, _, mean, variance = trained.weights[0]
    batches = np.maximum(data.train.x[next(orders(75, 2))] @ matrix.T + bias, 0).reshape(3, 25, 8)
    np.testing.assert_allclose([mean, variance], [batches.mean((0, 1)), batches.var(1, ddof=1).mean(0)], atol=1e-5)


def test_evaluates_the_averaged_weights():
    import schedulefree

    data, training, layers = dataset(), Training(6, 16), Dense((12, 9)).initial_weights(5, 1, 1)
    trained = compiled.train(data, layers, find("schedule-free"), {"lr": 0.02}, training, seed=2)
    model = module(layers)
    optimizer = schedulefree.AdamWScheduleFree(model.parameters(), lr=0.02)
    optimizer.train()

    def evaluated(model):
        optimizer.eval()
        averaged = copy.deepcopy(model)
        optimizer.train()
        return averaged

    assert_follows(data, trained, *autograd(data, model, [optimizer], training, 2, evaluated))


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this PyTorch has no Muon")
def test_muon_takes_the_hidden_matrices_and_adamw_the_rest():
    data, training, layers = dataset(), Training(6, 25), Dense((12, 9)).initial_weights(5, 1, 1)
    trained = compiled.train(data, layers, find("muon"), {"lr": 0.01}, training, seed=2)
    model = module(layers)
    rest = [model[4].weight, *(model[i].bias for i in (0, 2, 4))]
    optimizers = [
        torch.optim.Muon([model[0].weight, model[2].weight], 0.01),
        torch.optim.AdamW(rest, 0.01, weight_decay=0.1),
    ]
    assert_follows(data, trained, *autograd(data, model, optimizers, training, 2), tolerance=5e-3)


@pytest.mark.parametrize(
    ("name", "network"),
    [
        ("adam", Dense((64, 64))),
        ("muon", Dense((7, 5))),
        ("adamw-ema", Dense((130,), batch_norms=1, dropout=0.2)),
        ("sgd", Dense(())),
    ],
)
def test_leaving_out_zero_inputs_changes_no_bit(name, network):
    data = dataset("multiclass", 70, 5)
    assert compiled.compress(data, 32) is None
    for part in (data.train, data.validation):
        part.x[np.random.default_rng(0).random(part.x.shape) < 0.9] = part.x[3] = 0
    assert compiled.compress(data, 4) is None
    arguments = (data, network.initial_weights(70, 5, 1), find(name), {}, Training(3, 32), 2)
    dense, sparse = (
        compiled.train(*arguments, dropout=network.dropout, observed=True, compressed=compressed)
        for compressed in (None, compiled.compress(data, 32) or pytest.fail("the zeros were kept"))
    )
    np.testing.assert_equal((sparse.history, sparse.weights), (dense.history, dense.weights))


def test_the_shuffle_is_uniform():
    counts = np.zeros((4, 4))
    for seed in range(4000):
        counts[range(4), next(orders(4, seed))] += 1
    np.testing.assert_allclose(counts, 1000, atol=100)


def test_stops_after_its_patience_and_keeps_the_best_weights():
    data = dataset()
    trained = compiled.train(
        data, Dense().initial_weights(5, 1, 0), find("adam"), {"lr": 0.01}, Training(patience=5), 0
    )
    assert len(trained.history[:, VALIDATION_LOSS]) == trained.history[:, VALIDATION_LOSS].argmin() + 6 < 200
    outputs = torch.tensor(compiled.predict(trained.weights, data.validation.x))
    assert LOSSES["binary"](outputs, torch.tensor(data.validation.y)) == pytest.approx(
        trained.history[:, VALIDATION_LOSS].min()
    )


@pytest.mark.parametrize(
    ("problem", "outputs"), [("binary", 1), ("multiclass", 5), ("multiclass", 40), ("regression", 1)]
)
def test_divergence_in_the_first_epoch_leaves_no_weights(problem, outputs):
    layers = Dense().initial_weights(5, outputs, 0)
    trained = compiled.train(dataset(problem, 5, outputs), layers, find("sgd"), {"lr": 1e20}, Training(), 0)
    assert trained.diverged
    assert trained.weights is None


def test_later_divergence_keeps_the_best_finite_weights():
    data, layers = dataset("regression"), Dense(()).initial_weights(5, 1, 0)
    trained = compiled.train(data, layers, find("sgd"), {"lr": 30}, Training(patience=200), 0)
    assert trained.diverged
    assert all(earlier < later for earlier, later in pairwise(trained.history[:, VALIDATION_LOSS]))
    assert np.isfinite(compiled.predict(trained.weights, data.validation.x)).all()


def test_can_be_cancelled_from_another_thread():
    cancellation, endless = compiled.Cancellation(), Training(10**6, 1, 10**6)
    threading.Timer(0.05, cancellation.cancel).start()
    trained = compiled.train(dataset(), Dense().initial_weights(5, 1, 0), find("sgd"), {}, endless, 0, cancellation)
    assert trained.steps < 75 * 10**6


def test_the_caller_keeps_its_subnormal_numbers():
    compiled.train(dataset(), Dense().initial_weights(5, 1, 0), find("adam"), {}, Training(1), 0)
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize(
    ("init", "bound"), [("fan-in", 0.1), ("glorot", 0.2), ("he", 0.06**0.5), ("small-uniform", 0.05)]
)
def test_initial_weights_fill_their_range(init, bound):
    matrix, bias = Dense((50,), init).initial_weights(100, 1, 0)[0]
    assert (matrix.min(), matrix.max()) == pytest.approx((-bound, bound), rel=0.01)
    assert bias.any() == (init == "fan-in")
